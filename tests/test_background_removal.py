import io

import numpy as np
import pytest
from file_builders import SQUARE_ROI, make_rgb
from PIL import Image, ImageCms
from result_builders import compute_iou, write_model
from toy_inputs import NEAR_ROI, make_depth

from depthsal import DepthsalError, remove_background

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture
def options(tmp_path):
    return {"model": write_model(tmp_path / "toy.onnx"), "no_refine": True}


def compute_roi_iou(rgba, roi):
    expected = np.zeros(rgba.shape[:2], bool)
    expected[roi] = True
    return compute_iou(rgba[..., 3] > 127, expected)


def test_return_type_follows_input_type(tmp_path, options):
    path = tmp_path / "a.tiff"
    Image.fromarray(make_rgb()).save(path, icc_profile=PROFILE)
    array = remove_background(make_rgb(), **options)
    assert type(array) is np.ndarray and array.flags.writeable
    assert compute_roi_iou(array, SQUARE_ROI) > 0.9
    content = remove_background(path.read_bytes(), **options)
    assert type(content) is bytes
    images = [Image.open(io.BytesIO(content), formats=["PNG"])]
    with path.open("rb") as file, Image.open(path) as image:
        sources = path, str(path), file, io.BytesIO(path.read_bytes()), image
        images += [remove_background(source, **options) for source in sources]
    for image in images:
        assert (image.mode, image.info["icc_profile"]) == ("RGBA", PROFILE)
        np.testing.assert_array_equal(image, array)


def test_options_reach_prediction_and_cutout(options):
    options["depth_scale"] = 1000
    assert compute_roi_iou(remove_background(make_rgb(), make_depth(), **options), NEAR_ROI) > 0.9
    framing = {"crop": True, "margin": 0.5, "size": (30, 20)}
    card = remove_background(make_rgb(), background="lime", **framing, **options)
    assert card.shape == (20, 30, 3)
    assert card[0, 0].tolist() == [0, 255, 0] and card[10, 15, 0] > 200


@pytest.mark.parametrize("image", [b"not an image", "missing.jpg", 3, io.StringIO("text")])
def test_invalid_image_raises_depthsal_error(image, options):
    with pytest.raises(DepthsalError):
        remove_background(image, **options)
