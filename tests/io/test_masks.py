import file_builders as builders
import numpy as np
import pytest
from file_builders import encode_image
from numpy.testing import assert_array_equal
from PIL import Image

from depthsal.errors import DepthsalError
from depthsal.evaluation.maps import read_map
from depthsal.io.masks import read_mask

MASK = builders.make_depth_mm() == 800
ONES = MASK.astype(np.uint8)
LABELS = ONES * np.where(np.arange(64) < 20, 1, 3).astype(np.uint8)
TRANSPARENT_BORDER = np.pad(np.full((44, 60), 255, np.uint8), 2)


def encode_palette_png(indices, colours):
    image = Image.fromarray(indices).convert("P")
    image.putpalette(colours)
    return encode_image(image)


ENCODED_MASKS = {
    "1-bit": encode_image(MASK),
    "0 and 1": encode_image(ONES),
    "0 and 255": encode_image(ONES * 255),
    "jpeg": encode_image(ONES * 255, "JPEG"),
    "three channels": encode_image(np.dstack([ONES * 255] * 3)),
    "three channels of 0 and 1": encode_image(np.dstack([ONES] * 3)),
    "palette, white first": encode_palette_png(1 - ONES, [255, 255, 255, 0, 0, 0]),
    "palette, dark red": encode_palette_png(ONES, [0, 0, 0, 128, 0, 0]),
    "palette, a bright and a dark label": encode_palette_png(
        LABELS, [0, 0, 0, 128, 0, 0, 9, 9, 9, 0, 0, 64]
    ),
    "palette, only dark labels": encode_palette_png(
        LABELS, [0, 0, 0, 64, 0, 0, 9, 9, 9, 22, 22, 22]
    ),
    "palette, black last": encode_palette_png(1 - ONES, [64, 0, 0, 0, 0, 0]),
    "palette, no black": encode_palette_png(
        LABELS, [68, 1, 84, 33, 145, 140, 9, 9, 9, 253, 231, 37]
    ),
    "palette of greys, soft": encode_palette_png(
        ONES + np.eye(48, 64, 40, "u1") * 2, [0] * 3 + [250] * 3 + [90] * 3
    ),
    "16-bit": encode_image(ONES * np.uint16(65535)),
    "16-bit with a near-zero background": encode_image(
        np.where(MASK, 60000, 300).astype(np.uint16)
    ),
    "16-bit of 0 and 1": encode_image(ONES.astype(np.uint16)),
    "16-bit of 0 and 255": encode_image(ONES * np.uint16(255)),
    "alpha alone": encode_image(np.dstack([ONES * 0] * 3 + [ONES * 255])),
    "a cut-out": encode_image(np.dstack([builders.make_rgb(), ONES * 255])),
    "a dark grey cut-out": encode_image(
        np.dstack([builders.make_depth_uint8() // 3] * 3 + [ONES * 255])
    ),
    "transparent border": encode_image(np.dstack([ONES * 255] * 3 + [TRANSPARENT_BORDER])),
    "small labels": encode_image(LABELS),
    "small 16-bit labels": encode_image(LABELS.astype(np.uint16)),
    "small labels in red": encode_image(np.dstack([LABELS, ONES * 0, ONES * 0])),
    "booleans": MASK,
    "floats": np.where(MASK, 0.9, 0.1),
}


@pytest.mark.parametrize("encoding", ENCODED_MASKS)
def test_read_mask_decodes_every_encoding(encoding):
    assert_array_equal(read_mask(ENCODED_MASKS[encoding]), MASK, strict=True)


def test_read_mask_thresholds_above_128():
    assert read_mask(np.uint8([[0, 1, 128, 129]])).tolist() == [[False, False, False, True]]
    assert not read_mask(ONES * 0).any()


@pytest.mark.parametrize(
    ("labels", "expected_listing"),
    [(LABELS + 1, "1, 2, 4"), (LABELS | np.eye(48, 64, dtype="u1") * 255, "0, 1, 3, 255")],
)
def test_read_mask_lists_ambiguous_values(labels, expected_listing):
    with pytest.raises(DepthsalError, match=expected_listing):
        read_mask(encode_image(labels))


def test_read_map_uses_cutout_alpha_and_rejects_colour_image(tmp_path):
    (tmp_path / "a.png").write_bytes(
        encode_image(np.dstack([builders.make_rgb(), builders.make_depth_uint8()]))
    )
    assert_array_equal(read_map(tmp_path / "a.png"), builders.make_depth_uint8())
    (tmp_path / "a.png").write_bytes(encode_image(builders.make_rgb()))
    with pytest.raises(DepthsalError, match="a colour image"):
        read_map(tmp_path / "a.png")


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("saved_upright", [False, True])
def test_untagged_mask_and_map_follow_image_orientation(
    tmp_path, orientation, quarter_turns, saved_upright
):
    image_path, mask_path, expected = (
        tmp_path / "a.jpg",
        tmp_path / "a.png",
        np.rot90(ONES * 255, quarter_turns),
    )
    image_path.write_bytes(encode_image(builders.make_rgb(), "JPEG", orientation))
    mask_path.write_bytes(encode_image(expected if saved_upright else ONES * 255))
    assert_array_equal(read_mask(mask_path, image_path), expected > 0)
    assert_array_equal(read_map(mask_path, image_path), expected)
