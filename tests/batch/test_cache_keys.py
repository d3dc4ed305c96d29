import hashlib
from dataclasses import replace
from pathlib import Path

import pytest

from depthsal.batch import cache_keys
from depthsal.batch.cache_keys import compute_output_keys
from depthsal.io.discovery.pairs import InputPair
from depthsal.io.writing.provenance import Provenance, read_provenance
from depthsal.options import OPTIONS, Settings
from depthsal.outputs import OutputType

PAIR = InputPair(Path("a.jpg"), Path("d.png"))
ALL_TYPES = {*OutputType}
MATTE_TYPES = {"matte", "mask", "cutout", "blur", "overlay", "labels", "points", "coco"}
STALE_TYPES_BY_OPTION = {
    "near": ("dark", ALL_TYPES),
    "depth_scale": (1000.0, ALL_TYPES),
    "intrinsics": ("input", ALL_TYPES),
    "depth_intrinsics": ("input", ALL_TYPES),
    "extrinsics": ("input", ALL_TYPES),
    "rectified": (True, ALL_TYPES),
    "side_by_side": (False, ALL_TYPES),
    "no_depth": (True, ALL_TYPES),
    "use_original": (True, ALL_TYPES),
    "device": ("cuda", ALL_TYPES),
    "input_size": (256, ALL_TYPES),
    "threshold": (0.3, MATTE_TYPES | {"objects"}),
    "point": (["3,4"], ALL_TYPES),
    "all_objects": (True, MATTE_TYPES | {"objects"}),
    "max_distance": (1.5, ALL_TYPES - {"enhanced-depth"}),
    "box": (["1,2,3,4"], ALL_TYPES),
    "exclude": (["3,4"], ALL_TYPES),
    "object": ([1], ALL_TYPES),
    "keep": ("input", ALL_TYPES),
    "remove": ("input", ALL_TYPES),
    "edits": ("input", ALL_TYPES),
    "refiner": ("input", MATTE_TYPES),
    "no_refine": (True, MATTE_TYPES),
    "background": ("input", {"cutout"}),
    "crop": (True, {"cutout"}),
    "margin": (0.2, {"cutout"}),
    "size": ("20x20", {"cutout"}),
    "blur_strength": (2.0, {"blur"}),
    "format": ("webp", set()),  # it changes the output paths instead
    "overwrite": (True, set()),
}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.jpg", "d.png", "input"):
        Path(name).write_text("[]")  # a valid list of edits; the other files are only hashed


def compute_keys(pair=PAIR, **options):
    return compute_output_keys("program", pair, Settings.from_values(options), OutputType)


def find_changed_types(before, after):
    return {output_type for output_type in before if before[output_type] != after[output_type]}


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "model"])
def test_option_invalidates_only_dependent_outputs(name):
    value, expected_stale = STALE_TYPES_BY_OPTION[name]
    initial_keys = compute_keys(**{name: value})
    assert find_changed_types(compute_keys(), initial_keys) == expected_stale
    Path("input").write_text('[{"action": "clear"}]')
    assert find_changed_types(initial_keys, compute_keys(**{name: value})) == (
        expected_stale if value == "input" else set()
    )


def test_output_keys_depend_on_mask_content():
    masked = replace(PAIR, mask=Path("input"))
    initial_keys = compute_keys(masked)
    Path("input").write_text("edited")
    assert (
        find_changed_types(compute_keys(), initial_keys)
        == find_changed_types(initial_keys, compute_keys(masked))
        == ALL_TYPES
    )


@pytest.mark.parametrize(
    ("directory", "expected_stale"), [("disparity", ALL_TYPES), ("depth_maps", set())]
)
def test_output_keys_depend_on_disparity_directory_name(directory, expected_stale):
    Path("depth").mkdir()
    initial_keys = compute_keys(replace(PAIR, depth=Path("d.png").rename("depth/d.png")))
    renamed = replace(PAIR, depth=Path("depth").rename(directory) / "d.png")
    assert find_changed_types(initial_keys, compute_keys(renamed)) == expected_stale


def test_read_provenance_supports_version_0_3_0():
    key = "eda7056c0b024f830b856a58"
    prefix = f'{{\n  "objects": [],\n  "stamp": "depthsal/1 {key} '
    checksum = hashlib.sha256(prefix.encode()).hexdigest()[:24]
    Path("old.json").write_bytes(f'{prefix}{checksum}"\n}}\n'.encode())
    assert read_provenance(Path("old.json")) == Provenance(key, intact=True, origin=None)


@pytest.mark.parametrize(
    "name", ["accurate", "fast", "cpfp-lite", "prompt-decoder", "refiner", "refiner-lite"]
)
def test_program_key_covers_weight_file(monkeypatch, name):
    monkeypatch.setattr(cache_keys, "hash_file", lambda path: "")
    initial_key = cache_keys.compute_program_key("cpfp-lite")
    monkeypatch.setattr(cache_keys, "hash_file", lambda path: "changed" * (path.stem == name))
    assert cache_keys.compute_program_key("cpfp-lite") != initial_key
