"""Real files in 17 sensor formats, against independently measured statistics."""

from functools import cache

import numpy as np
import pytest
from PIL import Image

from depthsal.errors import DepthsalError
from depthsal.io.scene_reader import read_depth, read_scene

# format: shape, hole fraction, units per metre, and the minimum, median and maximum in metres
EXPECTED_STATISTICS = {
    "png16_mm": ((480, 640), 0.1313, 1000, 0.394, 0.859, 2.735),
    "png16_tum": ((480, 640), 0.1919, 5000, None, 2.415, 9.331),
    "png16_sunrgbd": ((480, 640), 0.1823, 1000, 1.057, 2.723, 9.870),
    "png16_kitti": ((375, 1242), 0.8050, 256, None, 13.84, 84.89),
    "png16_arkit": ((192, 256), 0, 1000, 1.566, 2.654, 3.512),
    "npy_nan": ((480, 640), 0.5130, 1, None, 0.573, 79.06),
    "exr_half": ((720, 1280), 0.0880, 1, 0.429, 0.599, 0.949),
    "tiff16": ((480, 640), 0.1160, 1000, 0.671, 0.878, 1.713),
    "pgm16": ((480, 640), 0.3189, 1000, None, 2.915, 9.823),
}


@pytest.fixture(scope="module")
def sensors(reference_data):
    return reference_data / "sensors"


@pytest.fixture(scope="module")
def read_sample(sensors):
    @cache
    def read_format(format_name):
        return read_scene(*sorted((sensors / format_name).iterdir())[:2])

    return read_format


@pytest.mark.parametrize("format_name", EXPECTED_STATISTICS)
def test_sensor_depth_matches_reference_statistics(read_sample, format_name):
    shape, hole_fraction, scale, *statistics = EXPECTED_STATISTICS[format_name]
    depth = read_sample(format_name).depth
    assert depth.values.shape == shape
    assert (depth.near, depth.units_per_metre, depth.eight_bit) == ("dark", None, False)
    assert np.isnan(depth.values).mean() == pytest.approx(hole_fraction, abs=5e-5)
    for expected, percentile in zip(statistics, (0, 50, 100), strict=True):
        if expected is not None:
            actual = np.nanpercentile(depth.values, percentile) / scale
            assert actual == pytest.approx(expected, abs=5e-4, rel=3e-4)


def test_sensor_depth_matches_reference_values(read_sample):
    assert np.nanmedian(read_sample("png16_tum").depth.values) == 12075
    assert np.nanmedian(read_sample("png16_kitti").depth.values) == 3544
    assert np.isnan(read_sample("png16_kitti").depth.values[:119]).all()
    assert read_sample("png16_arkit").rgb.shape == (1440, 1920, 3)
    with_outliers = read_sample("npy_nan").depth.values
    assert np.nanpercentile(with_outliers, 99) == pytest.approx(1.068, abs=5e-4)
    assert (with_outliers > 2).sum() == 951


@pytest.mark.parametrize("scale", [1000, 8000])
def test_sun_rgbd_accepts_scale_of_decoded_or_stored_values(sensors, scale):
    depth = read_depth(sensors / "png16_sunrgbd/depth.png", depth_scale=scale)
    assert np.nanmedian(depth.values) / depth.units_per_metre == pytest.approx(2.723)


def test_pfm_disparity_matches_reference(read_sample):
    depth = read_sample("pfm_disparity").depth
    assert (depth.values.shape, depth.near) == ((497, 741), "bright")
    assert np.isnan(depth.values).mean() == pytest.approx(0.0209, abs=5e-5)
    assert np.nanmedian(depth.values) == pytest.approx(40.19, abs=0.005)
    with_holes = np.nan_to_num(depth.values, nan=np.inf)
    assert np.median(with_holes[:50]) == pytest.approx(16.9, abs=0.05)
    assert np.median(with_holes[-50:]) == pytest.approx(54.5, abs=0.05)


def test_grey_jpeg_matches_reference(read_sample):
    grey = read_sample("grey8_rgb_jpeg").depth.values
    assert grey.shape == (580, 724)
    actual = [*np.percentile(grey, (0, 50, 100)), grey[290, 630], grey[30, 360]]
    assert actual == pytest.approx([50, 146, 240, 106, 225], abs=2)


def test_jet_colormap_matches_reference(read_sample, sensors):
    indices = read_sample("colormap_jet").depth.values
    reference = np.asarray(Image.open(sensors / "colormap_jet/reference_mm.png"))
    assert np.array_equal(np.isnan(indices), reference == 0)
    assert np.isnan(indices).mean() == pytest.approx(0.0049, abs=5e-5)
    assert np.nanmedian(indices) == 104
    assert np.corrcoef(indices[indices < 250], reference[indices < 250])[0, 1] > 0.999


def test_inferno_colormap_matches_reference(read_sample):
    depth = read_sample("colormap_inferno").depth
    assert depth.values.shape == (1498, 2252)
    assert "inferno" in depth.format
    assert [np.median(depth.values), depth.values[520, 850]] == pytest.approx([12, 183], abs=2)


def test_side_by_side_matches_reference(read_sample):
    scene = read_sample("side_by_side")
    indices = scene.depth.values
    assert scene.rgb.shape[:2] == indices.shape == (375, 450)
    assert "magma" in scene.depth.format
    medians = [np.median(rows) for rows in (indices, indices[:40], indices[-40:])]
    assert medians == pytest.approx([110, 36, 215], abs=2)


@pytest.mark.parametrize(
    ("format_name", "shapes", "span", "pixels", "expected"),
    [
        ("iphone_heic", (3024, 4032, 576, 768), (1.498, 4.383), ([400, 100], 400), [21, 111, 6]),
        ("iphone_mpo", (4032, 3024, 768, 576), (0.651, 2.510), ([430, 60], 290), [54, 221, 29]),
    ],
)
def test_iphone_portrait_matches_reference(
    read_sample, format_name, shapes, span, pixels, expected
):
    scene = read_sample(format_name)
    assert (*scene.rgb.shape[:2], *scene.depth.values.shape) == shapes
    assert (scene.depth.near, scene.depth.units_per_metre) == ("bright", None)
    assert scene.icc_profile
    intensity = (scene.depth.values - span[0]) / (span[1] - span[0]) * 255
    assert [np.median(intensity), *intensity[pixels]] == pytest.approx(expected, abs=2)


def test_android_portrait_matches_reference(read_sample, sensors):
    scene = read_sample("android_gdepth")
    depth = scene.depth
    assert scene.rgb.shape[:2] == depth.values.shape == (1024, 768)
    assert (depth.near, depth.units_per_metre) == ("dark", None)
    assert np.median(depth.values) == pytest.approx(35.04, abs=0.005)
    intensity = 255 * 390.54 * (1 - 12.4236 / depth.values) / (390.54 - 12.4236)
    actual = [*np.percentile(intensity, (0, 50, 100)), intensity[1000, 384], intensity[300, 384]]
    assert actual == pytest.approx([44, 170, 252, 60, 244], abs=0.1)

    original = read_scene(sensors / "android_gdepth/lensblur.jpg", use_original=True)
    sharp, blurred = (np.abs(np.diff(s.rgb[:300, :, 1] * 1.0)).mean() for s in (original, scene))
    assert sharp > 2 * blurred


@pytest.mark.parametrize("format_name", ["png16_mm", "png16_tum", "pgm16", "tiff16"])
def test_heuristics_distinguish_sensor_metres_from_disparity(read_sample, format_name):
    metres = read_sample(format_name).depth.values / np.float32(EXPECTED_STATISTICS[format_name][2])
    assert read_depth(metres).near == "dark"
    assert read_depth(1 / metres).near is None
    assert read_depth(np.rint(16 * 10 / metres) / 16).near is None


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.999])
def test_truncated_heic_is_rejected(reference_data, fraction):
    (path,) = (reference_data / "sensors" / "iphone_heic").iterdir()
    content = path.read_bytes()
    with pytest.raises(DepthsalError, match="truncated"):
        read_scene(content[: int(fraction * len(content))], no_depth=True)
