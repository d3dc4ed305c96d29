"""Azure Kinect recordings, in the layout of its SDK. OpenCV undistorts their rays."""

import json
import struct
from pathlib import Path

import av
import bag_builders as bags
import cv2
import numpy as np
import pytest
import video_builders as videos
from synthetic_frames import RED, make_wall

from depthsal import DepthsalError, read_recording

COLOUR_DISTORTION = (0.33, -2.49, 0.001, -0.002, 1.45, 0.21, -2.30, 1.38)
DEPTH_DISTORTION = (0.55, -0.02, 0.002, 0.001, -0.003, 0.89, 0.086, -0.014)
"""Distortion coefficients are in OpenCV's order: k1, k2, p1, p2, k3, k4, k5, k6."""


def make_camera_entry(
    purpose, sensor_size, normalized_intrinsics, distortion, rotation, translation
):
    k1, k2, p1, p2, k3, k4, k5, k6 = distortion
    return {
        "Purpose": f"CALIBRATION_CameraPurpose{purpose}",
        "Intrinsics": {
            "ModelParameters": [*normalized_intrinsics, k1, k2, k3, k4, k5, k6, 0, 0, p2, p1],
            "ModelType": "CALIBRATION_LensDistortionModelBrownConrady",
        },
        "Rt": {"Rotation": rotation.ravel().tolist(), "Translation": list(translation)},
        "SensorWidth": sensor_size[0],
        "SensorHeight": sensor_size[1],
    }


CAMERAS = [
    make_camera_entry(
        "Depth", (1024, 1024), (0.5, 0.515625, 0.5, 0.5), DEPTH_DISTORTION, np.eye(3), (0, 0, 0)
    ),
    make_camera_entry(
        "PhotoVideo",
        (4096, 3072),
        (0.5, 0.5125, 0.475, 0.625),
        COLOUR_DISTORTION,
        bags.ROTATION.as_matrix(),
        bags.TRANSLATION,
    ),
]
CALIBRATION = json.dumps({"CalibrationInformation": {"Cameras": CAMERAS}}).encode() + b"\0"
COLOUR_CAMERA = (608, 600, 639.5, 371.5)
"""The intrinsics at 1280×720, which is 1280×960 cropped by 120 rows at the top and bottom."""
DEPTH_CAMERAS = {(320, 288): (256, 256, 159.5, 173.5), (512, 512): (256, 256, 255.5, 263.5)}


def compute_rays(camera, distortion, size, stride=1):
    fx, fy, cx, cy = camera
    pixels = np.dstack(np.meshgrid(*(np.arange(0, length, stride, float) for length in size)))
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    undistorted = cv2.undistortPoints(pixels.reshape(-1, 1, 2), matrix, np.array(distortion))
    return np.dstack([undistorted.reshape(pixels.shape), np.ones(pixels.shape[:2])])


def write_kinect_recording(size, **options):
    """Return the file's path and the ground-truth depth of the colour image, subsampled by 4."""
    expected_depth, on_plate = bags.cast_rays(
        compute_rays(COLOUR_CAMERA, COLOUR_DISTORTION, (1280, 720), 4), np.zeros(3), 0
    )
    rgb = np.where(on_plate[..., None], np.uint8(RED), make_wall(shape=expected_depth.shape))
    rotated_rays = (
        compute_rays(DEPTH_CAMERAS[size], DEPTH_DISTORTION, size) @ bags.ROTATION.as_matrix().T
    )
    depth = (
        np.rint(1000 * bags.cast_rays(rotated_rays, bags.TRANSLATION, 0)[0])
        .clip(0, 9000)
        .astype(np.uint16)
    )
    tracks = {
        "COLOR": ("mjpeg", "yuvj422p", [rgb.repeat(4, 0).repeat(4, 1)]),
        "DEPTH": ("rawvideo", "gray16be", [depth]),
        "IR": ("ffv1", "gray16le", [depth // 2]),
    }
    path = Path(videos.write_tracks("a.mkv", tracks, **options))
    ffmpeg_header = struct.pack("<2i2H4x", size[0], -size[1], 1, 16)  # in a BITMAPINFOHEADER
    sdk_header = struct.pack("<2i2H4s", *size, 1, 16, b"b16g")
    path.write_bytes(path.read_bytes().replace(ffmpeg_header, sdk_header, 1))
    return path, expected_depth


@pytest.mark.parametrize("size", DEPTH_CAMERAS)
def test_kinect_depth_registered_with_embedded_calibration(size):
    path, expected_depth = write_kinect_recording(
        size, attachments={"calibration.json": CALIBRATION}
    )
    ((_, scene),) = read_recording(path)
    camera = scene.intrinsics
    assert (camera.fx, camera.fy, camera.cx, camera.cy) == pytest.approx(COLOUR_CAMERA)
    assert camera.distortion == COLOUR_DISTORTION and scene.aligned
    is_correct = (
        np.abs(scene.depth.values[::4, ::4] / scene.depth.units_per_metre - expected_depth) < 0.005
    )
    assert is_correct[expected_depth < 2].mean() > 0.97 and is_correct[40:-40, 80:-80].mean() > 0.96
    assert next(read_recording(path, no_depth=True))[1].intrinsics == camera


def test_kinect_infrared_not_used_as_colour():
    tracks = dict.fromkeys(("DEPTH", "IR"), ("ffv1", "gray16le", [np.ones((288, 320), "u2")]))
    with pytest.raises(DepthsalError, match="no colour track"):
        read_recording(videos.write_tracks("a.mkv", tracks, {"calibration.json": CALIBRATION}))


def test_kinect_without_calibration_requires_camera_options():
    path, _ = write_kinect_recording((320, 288), tags={"K4A_DEPTH_MODE": "NFOV_2X2BINNED"})
    with pytest.raises(
        DepthsalError, match="pass intrinsics= and depth_intrinsics= and extrinsics="
    ):
        read_recording(path)
    extrinsics = np.c_[bags.ROTATION.as_matrix(), bags.TRANSLATION]
    cameras = {"intrinsics": COLOUR_CAMERA, "depth_intrinsics": DEPTH_CAMERAS[320, 288]}
    ((_, scene),) = read_recording(path, extrinsics=extrinsics, **cameras)
    assert np.nanmin(scene.depth.values) / scene.depth.units_per_metre == pytest.approx(1, abs=0.01)


def test_kinect_hd_yuv_decoded_as_bt601():
    expected = np.full((720, 1280, 3), (205, 35, 30), np.uint8)
    planes = cv2.cvtColor(expected, cv2.COLOR_RGB2YUV_I420)
    with av.open("a.mkv", "w", container_options={"allow_raw_vfw": "1"}) as container:
        container.metadata["K4A_COLOR_MODE"] = "NV12_720P"
        track = container.add_stream("rawvideo", 30)
        codec = track.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.codec_tag = 1280, 720, "nv12", "NV12"
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p").reformat(format="nv12")
        container.mux([*track.encode(frame), *track.encode(None)])
    ((_, scene),) = read_recording("a.mkv", no_depth=True)
    assert np.abs(scene.rgb.astype(int) - expected).max() <= 4
