"""A bag's `CameraInfo` and TF messages, against OpenCV, SciPy and the ROS definitions."""

from contextlib import closing

import bag_builders as bags
import cv2
import numpy as np
import pytest
from bag_builders import COLOUR_CAMERA, COLOUR_SIZE, START_SECONDS
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation, Slerp

from depthsal import DepthsalError, Intrinsics, read_recording
from depthsal.io.rosbag.bag import Bag
from depthsal.io.rosbag.transforms import TransformHistory
from depthsal.ops.lens import compute_pixel_rays

COLOUR, DEPTH = "/cam/color/image_raw", "/cam/depth/image_raw"
PINHOLE_RAYS = bags.compute_pinhole_rays(COLOUR_CAMERA, COLOUR_SIZE)
PLANE_NORMAL = np.array([0.1, -0.08, 1])
"""The scene is the plane PLANE_NORMAL · X = 1, in metres."""


def make_info(topic, frame_id, seconds=0, camera=COLOUR_CAMERA, size=COLOUR_SIZE, **fields):
    message_type, defaults = bags.make_camera_info(camera, size)
    fields["header"] = bags.make_header(START_SECONDS + seconds, frame_id)
    name = topic.rpartition("/")[0] + "/camera_info"
    return name, START_SECONDS + seconds, (message_type, defaults | fields)


def make_image(topic, frame_id, metres=None, seconds=0, size=COLOUR_SIZE):
    """Return a depth image of `metres`, or else a colour image of `size`."""
    content = np.zeros((*size[::-1], 3), np.uint8), "rgb8"
    if metres is not None:
        content = metres.astype(np.float32), "32FC1"
    time = START_SECONDS + seconds
    return topic, time, bags.make_image(*content, time, frame_id)


def make_tf(translation, seconds=0, rotation=None, topic="/tf", link=("colour", "depth")):
    message = bags.make_tf_message((*link, rotation or Rotation.identity(), translation))
    message[1]["transforms"][0]["header"] = bags.make_header(START_SECONDS + seconds, link[0])
    return topic, START_SECONDS + seconds, message


def make_projection(camera, baseline=0):
    fx, fy, cx, cy = camera
    return np.array([fx, 0, cx, -fx * baseline, 0, fy, cy, 0, 0, 0, 1.0, 0])


def undistort_rays(camera, distortion, columns, rows):
    pixels = np.dstack([columns, rows]).astype(float)
    matrix = make_projection(camera).reshape(3, 4)[:, :3]
    rays = cv2.undistortPoints(pixels.reshape(-1, 1, 2), matrix, np.array(distortion, float))
    return np.dstack([rays.reshape(pixels.shape), np.ones(pixels.shape[:2])])


def render_plane(rays, origin=(0, 0, 0)):
    return (1 - PLANE_NORMAL @ origin) / (rays @ PLANE_NORMAL)


def render_plate(rays=PINHOLE_RAYS, x=0):
    return bags.cast_rays(rays, np.array([x, 0, 0]), 0)[0]


def read_scenes(messages, **options):
    return [scene for _, scene in read_recording(bags.write_bag("a.mcap", messages), **options)]


def assert_plate_is_registered(scene, rays=PINHOLE_RAYS):
    actual, expected = scene.depth.values < 1.5, render_plate(rays) < 1.5
    assert (actual & expected).sum() / (actual | expected).sum() > 0.93


def assert_plane_is_recovered(scene, rays, rotation, origin):
    """Compare the 3D points of `scene` with those of a camera with `rays` at the given pose."""
    values = scene.depth.values
    actual = np.dstack([*compute_pixel_rays(scene.intrinsics, values.shape), np.ones(values.shape)])
    expected = rays * render_plane(rays @ rotation.T, origin)[..., None]
    errors = np.linalg.norm(actual * values[..., None] - expected, axis=2)
    assert np.isfinite(errors).mean() > 0.5 and np.nanmax(errors) < 0.002


@pytest.mark.parametrize("seed", range(16))
def test_random_camera_infos_and_tf_recover_plane(seed):
    rng, messages, views = np.random.default_rng(seed), [], []
    rotation = Rotation.from_rotvec(rng.uniform(-0.04, 0.04, 3))
    translation = rng.uniform(-0.05, 0.05, 3)
    poses = {"color": (np.eye(3), np.zeros(3)), "depth": (rotation.as_matrix(), translation)}
    for index, (name, (to_scene, origin)) in enumerate(poses.items()):
        k, p = (rng.uniform(-10, 10, 4) + np.array([450, 450, 240, 180]) for _ in range(2))
        d = rng.uniform(-1, 1, 5) * (0.15, 0.03, 0.003, 0.003, 0.01)
        r = Rotation.from_rotvec(rng.uniform(-0.03, 0.03, 3)).as_matrix()
        (left, top), binning = rng.integers(20, 60, 2), rng.integers(1, 3, 2)
        rows, columns = np.indices((300 // binning[1], 400 // binning[0]))
        columns = left + (columns + 0.5) * binning[0] - 0.5
        rows = top + (rows + 0.5) * binning[1] - 0.5
        if seed >> index & 1:
            topic, rays = f"/cam/{name}/image_rect", undistort_rays(p, [0] * 4, columns, rows)
            to_scene = to_scene @ r.T
        else:
            topic, rays = f"/cam/{name}/image_raw", undistort_rays(k, d, columns, rows)
        roi = {"x_offset": left, "y_offset": top, "width": 400, "height": 300, "do_rectify": False}
        fields = {"d": d, "r": r.ravel(), "p": make_projection(p), "roi": roi}
        fields |= {"binning_x": binning[0], "binning_y": binning[1]}
        metres = render_plane(rays @ to_scene.T, origin) if index else None
        messages.append(make_info(topic, name, 0, k, (480, 360), **fields))
        messages.append(make_image(topic, name, metres, size=rows.shape[::-1]))
        views.append((rays, to_scene, origin))
    messages.append(make_tf(translation, 0, rotation, "/tf_static", ("color", "depth")))
    assert_plane_is_recovered(read_scenes(messages)[0], *views[0])


@pytest.mark.parametrize("is_rectified", [True, False])
def test_right_camera_matches_opencv_stereo_rectification(is_rectified):
    matrix, d = make_projection(COLOUR_CAMERA).reshape(3, 4)[:, :3].copy(), np.zeros(5)
    rotation, t = Rotation.from_rotvec((0.02, -0.03, 0.01)).as_matrix(), np.array([-0.1, 0.004, 0])
    r1, r2, p1, p2, *_ = cv2.stereoRectify(matrix, d, matrix, d, COLOUR_SIZE, rotation, t[:, None])
    rays = [bags.compute_pinhole_rays(p[(0, 1, 0, 1), (0, 1, 2, 2)], COLOUR_SIZE) for p in (p1, p2)]
    right = "/cam/right/image_rect" if is_rectified else "/cam/right/image_raw"
    messages = [
        make_image(right, "left"),
        make_info(right, "left", r=r2.ravel(), p=p2.ravel()),
        make_image("/cam/depth/image_rect", "left", render_plane(rays[0] @ r1)),
        make_info(DEPTH, "left", r=r1.ravel(), p=p1.ravel()),
    ]
    view = (rays[1], rotation.T @ r2.T) if is_rectified else (PINHOLE_RAYS, rotation.T)
    assert_plane_is_recovered(read_scenes(messages, topic=right)[0], *view, -rotation.T @ t)


def test_stereo_baseline_not_added_to_tf_of_separate_frame():
    messages = [
        make_image(COLOUR, "colour"),
        make_info(COLOUR, "colour", p=make_projection(COLOUR_CAMERA, 0.06)),
        make_image(DEPTH, "depth", render_plate(x=-0.06)),
        make_info(DEPTH, "depth"),
        make_tf((-0.06, 0, 0), topic="/tf_static"),
    ]
    assert_plate_is_registered(read_scenes(messages)[0])


@pytest.mark.parametrize(("frame_id", "x"), [("colour", 0), ("depth", 0.04)])
def test_oak_baseline_in_depth_projection_is_no_translation(frame_id, x):
    projection = make_projection(COLOUR_CAMERA)
    projection[3] = 75
    messages = [
        make_image(COLOUR, "colour"),
        make_info(COLOUR, "colour"),
        make_image(DEPTH, frame_id, render_plate(x=x)),
        make_info(DEPTH, frame_id, p=projection),
        make_info("/cam/right/image_raw", "depth"),
        make_tf((x, 0, 0), topic="/tf_static"),
    ]
    assert_plate_is_registered(read_scenes(messages)[0])


def test_known_offset_without_depth_camera_info_rejected():
    messages = [make_image(COLOUR, "colour"), make_image(DEPTH, "depth", render_plate(x=-0.05))]
    messages += [make_info(COLOUR, "colour"), make_tf((-0.05, 0, 0), topic="/tf_static")]
    with pytest.raises(DepthsalError, match="pass depth_intrinsics="):
        read_scenes(messages)


def test_aligned_depth_ignores_camera_info_of_other_frame():
    topic, metres = "/cam/aligned_depth_to_color/image_raw", render_plate()
    messages = [make_image(COLOUR, "colour"), make_image(topic, "colour", metres)]
    messages += [make_info(COLOUR, "colour"), make_info(topic, "depth", 0, (100, 100, 80, 60))]
    assert_array_equal(read_scenes(messages)[0].depth.values, metres.astype(np.float32))


@pytest.mark.parametrize("has_depth_info", [True, False])
def test_rectified_depth_registered_to_raw_colour(has_depth_info):
    topic, d = "/cam/depth_registered/image_rect", np.array([-0.35, 0.12, 0, 0, 0])
    messages = [make_image(COLOUR, "colour"), make_info(COLOUR, "colour", d=d)]
    messages += [make_image(topic, "colour", render_plane(PINHOLE_RAYS))]
    messages += [make_info(topic, "colour", d=d)] * has_depth_info
    rays = undistort_rays(COLOUR_CAMERA, d, *np.indices(COLOUR_SIZE[::-1])[::-1])
    assert_plane_is_recovered(read_scenes(messages)[0], rays, np.eye(3), np.zeros(3))


def test_body_frame_depth_error_names_extrinsics():
    messages = [make_image(COLOUR, "colour"), make_image(DEPTH, "depth", render_plate())]
    messages += [make_info(COLOUR, "colour"), make_info(DEPTH, "depth")]
    messages.append(make_tf((0, 0, 0), 0, bags.OPTICAL_TO_BODY.inv(), "/tf_static"))
    with pytest.raises(DepthsalError, match=r"the extrinsics move almost all .* optical frames"):
        read_scenes(messages)


def test_camera_link_found_on_busy_tf():
    messages = [make_image(COLOUR, "colour"), make_image(DEPTH, "depth", render_plate(x=-0.05))]
    messages += [make_info(COLOUR, "colour"), make_info(DEPTH, "depth")]
    messages += [make_tf((n, 0, 0), n / 1000, link=("base", "arm")) for n in range(400)]
    messages += [make_tf((-0.05, 0, 0), seconds) for seconds in (0.5, 1.5)]
    assert_plate_is_registered(read_scenes(messages)[0])


def test_moving_link_interpolated_but_not_extrapolated():
    messages = [make_info(COLOUR, "colour"), make_info(DEPTH, "depth")]
    messages += [make_tf((0.1, 0, 0), 0), make_tf((np.nan, 0, 0), 0.1), make_tf((-0.1, 0, 0), 0.2)]
    for seconds in (0, 0.05, 0.15, 0.3):
        metres = render_plate(x=0.1 - seconds)
        messages.append(make_image(COLOUR, "colour", None, seconds))
        messages.append(make_image(DEPTH, "depth", metres, seconds))
    *scenes, last_scene = read_scenes(messages)
    for scene in scenes:
        assert_plate_is_registered(scene)
    assert "An invalid TF transform was skipped (count: 1)." in scenes[0].notes
    assert last_scene.depth is None and "no transform" in " ".join(last_scene.notes)


@pytest.mark.parametrize("seed", range(4))
def test_tf_lookup_matches_scipy_interpolation(seed):
    rng, times, poses = np.random.default_rng(seed), np.arange(4) / 4, {}
    messages, time = [], rng.uniform(0, 0.75)
    for link in (("map", "base"), ("base", "arm"), ("arm", "colour"), ("base", "depth")):
        rotations, translations = Rotation.random(4, rng=rng), rng.uniform(-1, 1, (4, 3))
        for index, seconds in enumerate(times):
            messages.append(make_tf(translations[index], seconds, rotations[index], link=link))
        pose = poses[link[1]] = np.eye(4)
        pose[:3, :3] = Slerp(times, rotations)(time).as_matrix()
        pose[:3, 3] = [np.interp(time, times, values) for values in translations.T]
    with closing(Bag(bags.write_bag("a.bag", messages))) as bag:
        history = TransformHistory(bag, "depth", "colour", lambda t, _: t - START_SECONDS)
    expected = np.linalg.inv(poses["arm"] @ poses["colour"]) @ poses["depth"]
    assert_allclose(history.look_up(time)[0], expected, atol=1e-5)


def test_camera_info_looked_up_by_time_and_invalid_one_skipped():
    zoomed = (300, 300, 80, 60)
    cameras = [(np.nan,) * 4, COLOUR_CAMERA, zoomed, (0,) * 4, COLOUR_CAMERA]
    messages = [make_info(COLOUR, "colour", n / 30, camera) for n, camera in enumerate(cameras)]
    messages += [make_image(COLOUR, "colour", None, n / 30) for n in range(5)]
    scenes = read_scenes(messages)
    expected = [COLOUR_CAMERA, COLOUR_CAMERA, zoomed, zoomed, COLOUR_CAMERA]
    assert [scene.intrinsics for scene in scenes] == [Intrinsics(*camera) for camera in expected]
    assert f"An invalid CameraInfo of {COLOUR} was skipped (count: 1)." in scenes[0].notes


def test_negligible_tilt_accepted():
    d = np.array([0.3, -0.04, 0, 0, -0.001, 0.32, -0.03, -0.002, 0, 0, 0, 0, 0.0002, -0.0005])
    rays = undistort_rays(COLOUR_CAMERA, d, *np.indices(COLOUR_SIZE[::-1])[::-1])
    messages = [make_image(COLOUR, "colour"), make_image(DEPTH, "colour", render_plane(rays))]
    messages.append(make_info(COLOUR, "colour", d=d, distortion_model="rational_polynomial"))
    assert_plane_is_recovered(read_scenes(messages)[0], rays, np.eye(3), np.zeros(3))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"d": np.array([0] * 12 + [0.05, 0])}, "tilted"),
        ({"k": np.array([150, 5, 80, 0, 150, 60, 0, 0, 1.0])}, "skew of 5"),
    ],
)
def test_unsupported_camera_info_value_rejected(fields, message):
    with pytest.raises(DepthsalError, match=message):
        read_scenes([make_image(COLOUR, "colour"), make_info(COLOUR, "colour", **fields)])
