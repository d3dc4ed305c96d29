import numpy as np
import pytest
from PIL import Image
from result_builders import RED, blend_colours, draw_disc, make_result

from depthsal import DepthsalError, UsageError
from depthsal.render.framing import crop_and_fit, find_object_box


def make_box_result():
    """Return a result whose 40×20 object is one pixel from the left border."""
    coverage = np.zeros((60, 100))
    coverage[30:50, 1:41] = 1
    return make_result(blend_colours(coverage), coverage)


@pytest.mark.parametrize(
    ("options", "size", "box"),
    [
        ({"crop": True, "margin": 0}, (40, 20), (0, 0, 40, 20)),
        ({"crop": True}, (44, 24), (2, 2, 42, 22)),
        ({"crop": True, "margin": 0.5, "size": (160, 160)}, (160, 160), (40, 60, 120, 100)),
        ({"crop": True, "margin": 0, "size": "100x10"}, (100, 10), (40, 0, 60, 10)),
        ({"size": (100, 100)}, (100, 100), (1, 50, 41, 70)),
    ],
)
def test_cutout_framing_options_position_object(options, size, box):
    image = make_box_result().cutout(**options)
    assert image.size == size
    assert image.getchannel("A").point(lambda alpha: alpha > 127).getbbox() == box


@pytest.mark.parametrize(
    ("roi", "options", "size", "box"),
    [
        (np.s_[20:, 30:70], {}, (60, 50), (10, 10, 50, 50)),
        (np.s_[20:, :40], {}, (50, 50), (0, 10, 40, 50)),
        (np.s_[:40, 60:], {}, (50, 50), (10, 0, 50, 40)),
        (np.s_[20:, 30:70], {"size": (120, 300)}, (120, 300), (20, 220, 100, 300)),
        (np.s_[20:, 30:70], {"size": (300, 100)}, (300, 100), (110, 20, 190, 100)),
        (np.s_[20:, :40], {"size": (300, 100)}, (300, 100), (0, 20, 80, 100)),
        (np.s_[:40, 60:], {"size": (100, 300)}, (100, 300), (20, 0, 100, 80)),
        (np.s_[40:, :], {"size": (200, 200)}, (200, 200), (0, 160, 200, 200)),
        (np.s_[20:, 30:70], {"size": (100, 100), "crop": False}, (100, 100), (30, 40, 70, 80)),
    ],
)
def test_truncated_side_gets_no_margin(roi, options, size, box):
    coverage = np.zeros((60, 100))
    coverage[roi] = 1
    result = make_result(blend_colours(coverage), coverage)
    image = result.cutout(**{"crop": True, "margin": 0.25} | options)
    assert image.size == size
    assert image.getchannel("A").point(lambda alpha: alpha > 127).getbbox() == box


def test_object_that_only_touches_border_keeps_margin():
    rows, columns = np.indices((101, 201))
    rgba = np.zeros((101, 201, 4), np.uint8)
    rgba[abs(rows - 50) + abs(columns - 100) <= 50] = 255
    assert find_object_box(Image.fromarray(rgba), 0.1) == (40, -10, 161, 111)


def test_background_fills_entire_canvas():
    image = make_box_result().cutout(np.full((9, 9, 3), 77, np.uint8), crop=True, size=(50, 200))
    assert image.getpixel((0, 0)) == image.getpixel((49, 199)) == (77, 77, 77)


@pytest.mark.parametrize("size", [9, 37, 150, 700])
def test_crop_and_fit_leaves_no_colour_fringe(size):
    result = make_result(np.full((200, 200, 3), RED), draw_disc((200, 200), 0.3))
    rgba = np.asarray(crop_and_fit(result.cutout(), (0, 0, 200, 200), (size, size)))
    visible = rgba[..., 3] > 0
    assert (rgba[visible, :3] == RED).all()
    assert not rgba[~visible].any()
    assert rgba[..., 3].mean() / 255 == pytest.approx(np.pi * 0.09, rel=0.05)


def test_object_box_ignores_nearly_transparent_pixels():
    rgba = np.zeros((50, 50, 4), np.uint8)
    rgba[10:20, 10:30], rgba[45, 45] = 255, 9
    assert find_object_box(Image.fromarray(rgba), 0) == (10, 10, 30, 20)


@pytest.mark.parametrize("size", [(0, 5), (5,), (2.5, 3), 200, (10**6, 10**6), "big"], ids=str)
def test_cutout_rejects_invalid_size(size):
    with pytest.raises(UsageError, match="size="):
        make_box_result().cutout(size=size)


def test_cutout_crop_raises_for_empty_mask():
    with pytest.raises(DepthsalError, match="nothing salient"):
        make_result(np.zeros((9, 9, 3)), [[0]]).cutout(crop=True)
