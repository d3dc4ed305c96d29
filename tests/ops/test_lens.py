import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from depthsal import Intrinsics, UsageError
from depthsal.ops.lens import compute_pixel_rays, project_rays, unproject_pixels

MATRIX = np.array([[430, 0, 307], [0, 425, 227], [0, 0, 1.0]])
LENSES = {
    "barrel": ("plumb_bob", (-0.34, 0.11, 0, 0, 0)),
    "decentred": ("brown-conrady", (0.12, -0.25, 0.004, -0.003, 0.1)),
    "Azure Kinect": ("rational", (0.52, -2.65, 0.0007, -0.0002, 1.55, 0.4, -2.47, 1.47)),
    "fisheye": ("equidistant", (-0.007, 0.04, -0.04, 0.006)),
    "ideal fisheye": ("fisheye", (0, 0, 0, 0)),
}


def make_camera(lens):
    model, distortion = LENSES[lens]
    return Intrinsics(430, 425, 307, 227, distortion, model)


def project_with_opencv(x, y, lens):
    function = cv2.fisheye.projectPoints if "fisheye" in lens else cv2.projectPoints
    points = np.stack([x, y, np.ones_like(x)], axis=-1, dtype=float).reshape(1, -1, 3)
    pixels, _ = function(points, np.zeros(3), np.zeros(3), MATRIX, np.array(LENSES[lens][1], float))
    return pixels.reshape(-1, 2).T.reshape(2, *x.shape)


@pytest.mark.parametrize("lens", LENSES)
def test_project_rays_matches_opencv(lens):
    x, y = np.random.default_rng(0).uniform(-0.75, 0.75, (2, 500))
    assert_allclose(
        project_rays(x, y, make_camera(lens)), project_with_opencv(x, y, lens), atol=1e-6
    )


@pytest.mark.parametrize("lens", LENSES)
def test_pixel_rays_round_trip_through_opencv(lens):
    x, y = (ray[::7, ::9] for ray in compute_pixel_rays(make_camera(lens), (480, 640)))
    assert_allclose(project_with_opencv(x, y, lens)[::-1], np.mgrid[:480:7, :640:9], atol=0.02)


@pytest.mark.parametrize("lens", LENSES)
def test_scaled_and_cropped_intrinsics_preserve_rays(lens):
    camera, columns, rows = make_camera(lens), np.array([20.5, 600.5]), np.array([400.5, 30.5])
    rays = unproject_pixels(columns, rows, camera)
    assert_allclose(unproject_pixels(columns // 2, rows // 2, camera.scaled(0.5, 0.5)), rays)
    assert_allclose(unproject_pixels(columns - 15, rows - 9, camera.cropped(15, 9)), rays)


def test_projection_is_nan_beyond_monotonic_range():
    camera = Intrinsics(100, 100, 0, 0, [-0.3])  # r - 0.3 r³ peaks at 0.703, for r = 1.054
    assert np.isnan(project_rays(np.array([1.0, 1.8]), np.zeros(2), camera)[0]).tolist() == [
        False,
        True,
    ]
    assert np.isnan(unproject_pixels(np.array([70, 71]), np.zeros(2), camera)[0]).tolist() == [
        False,
        True,
    ]


def test_intrinsics_without_distortion_are_pinhole():
    assert Intrinsics(5, 5, 1, 1, np.zeros((1, 5)), "plumb_bob") == Intrinsics(5, 5, 1, 1)


@pytest.mark.parametrize(
    ("distortion", "model", "message"),
    [
        ([0.9], "fov", "'fov' is not supported"),
        ([], "double_sphere", "'double_sphere' is not supported"),
        ([0.1] * 12, "opencv", "thin prism"),
        ([0.1] * 5, "fisheye", "4 coefficients, not 5"),
        ([np.nan], "plumb_bob", "finite"),
        (["wide"], "plumb_bob", "must be numbers"),
    ],
)
def test_intrinsics_reject_invalid_lens(distortion, model, message):
    with pytest.raises(UsageError, match=message):
        Intrinsics(5, 5, 1, 1, distortion, model)


@pytest.mark.parametrize("seed", range(60))
def test_random_lens_recovers_points_projected_by_opencv(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-0.6, 0.6, (2, 400))
    model, project = "opencv", cv2.projectPoints
    distortion = rng.uniform(-1, 1, 5) * (0.2, 0.04, 0.005, 0.005, 0.01)
    if seed % 3 == 1:
        model, project = "fisheye", cv2.fisheye.projectPoints
        distortion = rng.uniform(-0.05, 0.05, 4)
    elif seed % 3 == 2:  # a rational model with a pole that a zero nearly cancels
        pole, (k1, k2, p1, p2, _) = rng.uniform(0.1, 0.5), distortion
        zero = pole * (1 + rng.choice([-1, 1]) * 10 ** rng.uniform(-6, -3))
        k3, k2, k1, _ = np.polymul([k2, k1, 1], [-1 / zero, 1])
        distortion = np.array([k1, k2, p1, p2, k3, -1 / pole, 0, 0])
        is_regular = np.abs((x * x + y * y) / pole - 1) > 0.15
        x, y = x[is_regular], y[is_regular]
    camera, points = Intrinsics(430, 425, 307, 227, distortion, model), np.c_[x, y, np.ones_like(x)]
    pixels = project(points[None], np.zeros(3), np.zeros(3), MATRIX, distortion)[0].reshape(-1, 2).T
    assert_allclose(project_rays(x, y, camera), pixels, atol=1e-6)
    assert_allclose(unproject_pixels(*pixels, camera), (x, y), rtol=0, atol=0.002)  # 2 mm at 1 m


def test_rational_lens_is_continuous_across_cancelled_pole():
    camera = Intrinsics(200, 200, 0, 0, (-1 / 0.3001, 0, 0, 0, 0, -1 / 0.3, 0, 0))
    x = np.append(np.linspace(0, 0.8, 5000), np.sqrt(0.3))
    assert_allclose(project_rays(x, 0 * x, camera)[0], 200 * x, atol=1)
    assert_allclose(unproject_pixels(200 * x, 0 * x, camera)[0], x, atol=0.005)
