import numpy as np
import pytest
from PIL import Image
from scoring_fixtures import SHAPE, compute_shift_mae, make_square_mask, save_image, write_maps

from depthsal.errors import DepthsalError
from depthsal.evaluation.directories import evaluate_maps, score_files
from depthsal.evaluation.maps import read_map, resize_map

RAMP = np.linspace(0, 255, 24 * 32).astype(np.uint8).reshape(SHAPE)


def make_palette_image(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours)
    return image


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(make_square_mask()),
        Image.fromarray(make_square_mask().astype(np.uint8)),
        Image.fromarray(make_square_mask()).convert("RGB"),
        make_palette_image(make_square_mask(), [0, 0, 0, 255, 255, 255]),
        make_palette_image(~make_square_mask(), [255, 255, 255, 0, 0, 0]),
    ],
    ids=["1-bit", "0/1", "three channels", "palette", "palette with white first"],
)
def test_score_files_is_independent_of_mask_encoding(tmp_path, image):
    ramp = save_image(tmp_path / "map.png", RAMP)
    image.save(tmp_path / "other.png")
    expected = score_files(ramp, save_image(tmp_path / "reference.png", make_square_mask()))
    assert score_files(ramp, tmp_path / "other.png").scores.as_dict() == expected.scores.as_dict()


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(np.dstack([RAMP, ~RAMP, ~RAMP])),
        Image.fromarray(RAMP * np.uint16(257)),
        Image.fromarray(RAMP.astype(np.uint16)),
        Image.fromarray(RAMP / np.float32(255)),
        make_palette_image(~RAMP, np.repeat(np.arange(255, -1, -1), 3).tolist()),
    ],
    ids=["first channel", "16-bit", "low-contrast 16-bit", "float", "palette"],
)
def test_read_map_is_independent_of_encoding(tmp_path, image):
    image.save(tmp_path / "map.tiff")
    np.testing.assert_array_equal(read_map(tmp_path / "map.tiff"), RAMP)


def test_resize_map_is_bicubic_with_mirror_padding():
    """Keys' kernel at twice the size has the weights (-3, 29, 111, -9) / 128 and their mirror."""
    row = np.array([[128, 0, 64, 192]], np.uint8)
    padded = np.pad(row[0].astype(float), 2, mode="symmetric")
    weights = np.array([-3, 29, 111, -9]) / 128
    pairs = [(padded[i : i + 4] @ weights, padded[i + 1 : i + 5] @ weights[::-1]) for i in range(4)]
    np.testing.assert_allclose(resize_map(row, (1, 8))[0], np.ravel(pairs), atol=0.5)


def test_resize_map_antialiases_when_downsampling():
    stripes = np.tile(np.array([0, 254], np.uint8), (5, 50))
    np.testing.assert_allclose(resize_map(stripes, (1, 20))[0, 2:-2], 127, atol=2)


def test_evaluate_maps_pairs_files_by_name(tmp_path):
    masks = write_maps(tmp_path / "masks", {"b": 0, "c.v2_GT": 0})
    maps = write_maps(tmp_path / "maps", {"a": 5, "c.v2": 2})
    save_image(maps / "b.BMP", make_square_mask(1))
    (maps / "notes.txt").write_text("not a map")
    evaluation = evaluate_maps(maps, masks)
    assert {name: scores["mae"] for name, scores in evaluation.per_image.items()} == pytest.approx(
        {"b": compute_shift_mae(1), "c.v2_GT": compute_shift_mae(2)}
    )
    assert evaluation.unused_maps == 1


def test_evaluate_maps_resizes_map_without_modifying_file(tmp_path):
    masks = write_maps(tmp_path / "masks", {"a": 0})
    large_map = save_image(tmp_path / "maps/a.png", np.ones((50, 70), bool))
    original_bytes = large_map.read_bytes()
    evaluation = evaluate_maps(large_map.parent, masks)
    assert evaluation.resized == ["a"]
    assert evaluation.total.compute()["mae"] == pytest.approx(1 - 64 / 768)
    assert large_map.read_bytes() == original_bytes


def test_read_map_rejects_nan_and_names_file(tmp_path):
    with pytest.raises(DepthsalError, match=r"bad\.tiff.*not finite"):
        read_map(save_image(tmp_path / "bad.tiff", np.full(SHAPE, np.nan, np.float32)))
