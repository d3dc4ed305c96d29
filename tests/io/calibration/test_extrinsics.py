import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from depthsal.errors import DepthsalError
from depthsal.io.calibration.extrinsics import read_extrinsics

ROTATION, TRANSLATION = [[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]], [0.015, -0.002, 0.001]
MATRIX = np.vstack([np.column_stack([ROTATION, TRANSLATION]), [0, 0, 0, 1]])
ROWS = ["0.8 -0.6 0 0.015", "0.6 0.8 0 -2e-3", "0 0 1 0.001"]
OPENCV_TEMPLATE = "{}: !!opencv-matrix\n  rows: 3\n  cols: {}\n  dt: d\n  data: {}\n"
FILES = {
    "3×4": "\n".join(ROWS),
    "4×4 from a spreadsheet": "\ufeff" + "\r\n".join([*ROWS, "0 0 0 1"]).replace(" ", ";"),
    "a JSON array": json.dumps(MATRIX.tolist()),
    "a named matrix": json.dumps({"serial": 12, "depth_to_color": MATRIX.tolist()}),
    "rotation and translation": json.dumps({"rotation": ROTATION, "translation": TRANSLATION}),
    "en dashes": "\n".join(ROWS).replace("-", "–"),
    "decimal commas": "\n".join(ROWS).replace(" ", ";").replace(".", ","),
    "YAML rows": "rotation:\n"
    + "".join(f"  - {row}\n" for row in ROTATION)
    + f"translation: {TRANSLATION}",
    "text rows": "rotation:\n0.8 -0.6 0\n0.6 0.8 0\n0 0 1\ntranslation:\n0.015 -0.002 0.001",
    "OpenCV": "%YAML:1.0\n"
    + OPENCV_TEMPLATE.format("R", 3, np.ravel(ROTATION).tolist())
    + OPENCV_TEMPLATE.format("T", 1, TRANSLATION),
}


@pytest.mark.parametrize("format", FILES)
def test_read_extrinsics_parses_text_formats(tmp_path, format):
    (tmp_path / "pose").write_bytes(FILES[format].encode())
    assert_array_equal(read_extrinsics(tmp_path / "pose").ravel()[:12], MATRIX[:3].ravel())


def format_kalibr_chain(first_topic, second_topic, matrix):
    return (
        f"cam0:\n  T_cam_imu: {np.eye(4).tolist()}\n  rostopic: /camera/{first_topic}/image_raw\n"
        f"cam1:\n  T_cn_cnm1: {matrix.tolist()}\n  rostopic: /camera/{second_topic}/image_raw\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        format_kalibr_chain("infra1", "color", MATRIX),
        format_kalibr_chain("color", "infra1", np.linalg.inv(MATRIX)),
        json.dumps({"color_to_depth": np.linalg.inv(MATRIX).tolist()}),
        json.dumps({"from": "rgb", "to": "depth", "matrix": np.linalg.inv(MATRIX).tolist()}),
        json.dumps({"T_c2d": np.linalg.inv(MATRIX).tolist()}),
        json.dumps({"d2c": MATRIX.tolist()}),
        json.dumps({"color_T_depth": MATRIX.tolist()}),
        f"parent_frame: depth\nchild_frame: color\nmatrix: {np.linalg.inv(MATRIX).tolist()}",
        f"parent: color\nchild: depth\nmatrix: {MATRIX.tolist()}",
        f"R: {ROTATION}\nT: [15, -2, 1]\nunits: millimeters",
        f"R: {ROTATION}\ntranslation_mm: [15, -2, 1]",
        f"R = {ROTATION}\ntranslation (cm): 1.5 -0.2 0.1",
        f"R = {ROTATION}\nt = 1.5 -0.2 0.1 cm",
    ],
)
def test_read_extrinsics_applies_direction_and_unit(tmp_path, text):
    (tmp_path / "pose").write_text(text)
    assert_allclose(read_extrinsics(tmp_path / "pose")[:12], MATRIX[:3].ravel(), atol=1e-12)


def test_read_extrinsics_parses_npy(tmp_path):
    np.save(tmp_path / "pose.npy", MATRIX)
    assert_array_equal(read_extrinsics(tmp_path / "pose.npy"), MATRIX.ravel())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            json.dumps({"rotation": np.ravel(ROTATION).tolist(), "translation": TRANSLATION}),
            "column-major for RealSense",
        ),
        (json.dumps({"left": MATRIX.tolist(), "right": MATRIX.tolist()}), "no single transform"),
        ("\n".join(ROWS).replace(".", ","), "no single transform"),
        ("\n".join(ROWS).replace("-", "- "), "not numeric"),
        (f"R: {ROTATION}\nT:\n- 0.015 0 0", "not numeric"),
        (f"R: {ROTATION}\nT: [1, 0, 0]\nunit: inch", "is in inch"),
        (f"R: {ROTATION}\nT: [1, 0, 0]  # in cm", "mentions the unit cm"),
        (f"cam0:\n  T_cam_imu: {MATRIX.tolist()}", "t_cam_imu"),
        (f"T_depth_color: {MATRIX.tolist()}", "ambiguous"),
        (f"depth_T_color: {MATRIX.tolist()}", "ambiguous"),
        (f"depthTrgb: {MATRIX.tolist()}", "ambiguous"),
        (format_kalibr_chain("cam0", "cam1", MATRIX), "do not identify the colour camera"),
    ],
)
def test_read_extrinsics_rejects_ambiguous_file(tmp_path, text, message):
    (tmp_path / "pose.txt").write_text(text)
    with pytest.raises(DepthsalError, match=rf"pose\.txt: .*{message}"):
        read_extrinsics(tmp_path / "pose.txt")
