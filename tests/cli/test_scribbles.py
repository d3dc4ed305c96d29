"""`--keep` and `--remove`. The toy model segments near pixels: here, two blocks."""

from pathlib import Path

import numpy as np
import pytest
from result_builders import read_pixels
from toy_inputs import save_array

NEAR_BLOCK = (36, 50)
FAR_BLOCK = (8, 50)
BASE_ARGUMENTS = "a.png --depth d.png --depth-scale 1000 --no-refine --output mask"


def save_scribble(name, row):
    scribble = np.zeros((48, 64), np.uint8)
    scribble[row - 1 : row + 2, 44:56] = 255
    save_array(name, scribble)


def read_block_mask():
    return [read_pixels("out/a.png")[point] > 0 for point in (NEAR_BLOCK, FAR_BLOCK)]


@pytest.fixture(autouse=True)
def scribble_file(two_block_scene):
    save_scribble("s.png", 8)


def test_scribbles_are_cached_by_content_and_survive_unprompted_run(predict):
    assert predict(f"{BASE_ARGUMENTS} -o out --remove s.png")[0] == 0 and read_block_mask() == [
        True,
        False,
    ]
    assert "up to date" in predict(f"{BASE_ARGUMENTS} -o out --remove s.png")[1]
    save_scribble("s.png", 36)
    assert predict(f"{BASE_ARGUMENTS} -o out --remove s.png")[0] == 0 and read_block_mask() == [
        False,
        True,
    ]
    assert "was kept" in predict(f"{BASE_ARGUMENTS} -o out")[1] and read_block_mask() == [
        False,
        True,
    ]


def test_scribbles_apply_after_selection(predict):
    assert predict(f"{BASE_ARGUMENTS} -o out --object 1 --keep s.png")[
        0
    ] == 0 and read_block_mask() == [True, True]


def test_scribble_file_is_never_overwritten(predict):
    before = Path("s.png").read_bytes()
    assert predict(f"{BASE_ARGUMENTS} --keep s.png -o s.png --overwrite")[0] != 0
    assert Path("s.png").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("a.png b.png --no-depth --keep s.png", "--keep edits one image"),
        (f"{BASE_ARGUMENTS} --remove gone.png", "gone.png: no such file for --remove"),
        (f"{BASE_ARGUMENTS} --edits gone.json", "gone.json: no such file for --edits"),
        (f"{BASE_ARGUMENTS} --edits b.png", "--edits is invalid"),
        (f"{BASE_ARGUMENTS} --keep b.png", "b.png: it is a photo"),
    ],
)
def test_invalid_scribbles_write_nothing(predict, arguments, expected_message):
    save_array("b.png", np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))
    actual_status, console_output = predict(f"{arguments} -o out/")
    assert (
        actual_status
        and expected_message in " ".join(console_output.split())
        and not list(Path().glob("out/*"))
    )


def test_flags_apply_in_typed_order_which_is_in_cache_key(predict):
    for flags, expected in [
        ("--remove s.png --keep s.png", [True, True]),
        ("--keep s.png --remove s.png", [True, False]),
        ("--point 50,8 --point 50,36 --exclude 50,8", [True, False]),
        ("--point 50,8 --exclude 50,8 --object 1 --point 50,8", [True, True]),
        ("--keep s.png --point 50,36", [True, True]),
    ]:
        assert predict(f"{BASE_ARGUMENTS} -o out {flags}")[0] == 0
        assert read_block_mask() == expected, flags


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig", "utf-16"])
def test_edits_are_read_from_text_or_file(predict, encoding):
    edits = '[{"action": "exclude", "point": [50, 8]}' + " " * 5000 + "\r\n]"
    if encoding:
        Path("edits.json").write_text(edits, encoding)
    assert predict(f"{BASE_ARGUMENTS} -o out")[0] == 0
    assert predict(f"{BASE_ARGUMENTS} -o out --edits", "edits.json" if encoding else edits)[0] == 0
    assert read_block_mask() == [True, False]
