import json

import numpy as np
import pytest

from depthsal.errors import DepthsalError, UsageError
from depthsal.io.calibration.intrinsics import read_intrinsics
from depthsal.scene import Intrinsics

CAMERA = Intrinsics(525, 526.5, 319.5, 239.5)
ROW_MAJOR = [525, 0, 319.5, 0, 526.5, 239.5, 0, 0, 1]
COLUMN_MAJOR = [525, 0, 0, 0, 526.5, 0, 319.5, 239.5, 1]
PARAMETERS = {"cx": 319.5, "cy": 239.5, "fx": 525, "fy": 526.5}

FILES = {
    "matrix": "525 0 319.5\n0 526.5 239.5\n0 0 1\n",
    "from Windows": "\ufeff# camera 2\r\n5.25E+02;0;319.5\r\n0;526.5;239.5\r\n0;0;1\r\n\r\n",
    "ScanNet": "525 0 319.5 0\n0 526.5 239.5 0\n0 0 1 0\n0 0 0 1\n",
    "KITTI": "P2: 525 0 319.5 44.8 0 526.5 239.5 0.2 0 0 1 0.002\n",
    "four numbers": "525 526.5 319.5 239.5",
    "table": "Left camera\rcx,cy,fy,fx\r319.5,239.5,526.5,525\r",
    "full-width digits": "fx fy cx cy\n525 ５２６．５ 319.5 239.5\n",
    "Open3D": json.dumps({"width": 640, "height": 480, "intrinsic_matrix": COLUMN_MAJOR}),
    "BOP camera": json.dumps(PARAMETERS | {"depth_scale": 0.1}),
    "BOP scene": json.dumps({n: {"cam_K": ROW_MAJOR, "depth_scale": 1} for n in ("0", "1")}),
    "nested": json.dumps({"K": np.reshape(ROW_MAJOR, (3, 3)).tolist()}),
    "RealSense": "Frame Info: \nFormat,Z16\nResolution x,640\nResolution y,480\n\nIntrinsic:,\n"
    "Fx,525.000000\nFy,526.500000\nPPx,319.500000\nPPy,239.500000\nDistorsion,Brown Conrady\n",
    "ROS": f"image_width: 640\nimage_height: 480\ncamera_matrix:\n  rows: 3\n  cols: 3\n"
    f"  data: {ROW_MAJOR}\n"
    "rectification_matrix:\n  rows: 3\n  cols: 3\n  data: [1,0,0,0,1,0,0,0,1]\n",
    "ROS message": f"height: 480\nwidth: 640\nK: {ROW_MAJOR}\nroi:\n  height: 0\n  width: 0\n",
    "OpenCV": "%YAML:1.0\n---\nK: !!opencv-matrix\n"
    f"  rows: 3\n  cols: 3\n  dt: d\n  data: {ROW_MAJOR}",
    "decimal commas": "525,0;0;319,5\n0;526,5;239,5\n0;0;1",
    "table with decimal commas": "fx;fy;cx;cy\n525;526,5;319,5;239,5",
    "quoted decimal commas": 'fx,525\nfy,"526,5"\ncx,"319,5"\ncy,"239,5"',
    "units": "Focal length fx = 525 px\nfy (px) = 526.5\ncx 319.5\ncy\t239.5",
    "C": "fx = 525.0f; // pixels\nfy = 526.5f;\ncx = 319.5 (centre)\ncy = 239.5",
    "YAML rows": "- [525, 0, 319.5]\n- [0, 526.5, 239.5]\n- [0, 0, 1]",
    "NumPy": f"K = np.{np.reshape(ROW_MAJOR, (3, 3))!r}",
    "ROS INI": "# oST version 5.0 parameters\n[image]\nwidth\n640\n\nheight\n480\n[narrow_stereo]\n"
    "camera matrix\n525 0 319.5\n0 526.5 239.5\n0 0 1\ndistortion\n0 0 0 0 0\n"
    "rectification\n1 0 0\n0 1 0\n0 0 1\nprojection\n525 0 319.5 0\n0 526.5 239.5 0\n0 0 1 0\n",
    "Azure Kinect": f"%YAML:1.0\nK: {ROW_MAJOR}\nimg_size: !!opencv-matrix\n"
    "  rows: 2\n  cols: 1\n  dt: i\n  data: [640, 480]\n",
    "MATLAB": json.dumps(
        {"IntrinsicMatrix": COLUMN_MAJOR, "ImageSize": [480, 640], "RadialDistortion": [0, 0]}
    ),
    "one line": "fx: 525, fy: 526.5, cx: 319.5, cy: 239.5",
    "Kalibr": "cam0:\n  intrinsics: [525, 526.5, 319.5, 239.5]\n  resolution: [640, 480]\n",
    "YAML in blocks": "K:\n" + "".join(f"- {number}\n" for number in ROW_MAJOR),
    "OpenCV XML": '<?xml version="1.0"?><opencv_storage><camera_matrix type_id="opencv-matrix">'
    f"<rows>3</rows><cols>3</cols><dt>d</dt><data>{' '.join(map(str, ROW_MAJOR))}</data>"
    "</camera_matrix></opencv_storage>",
    "COLMAP": "# Camera list\n1 PINHOLE 640 480 525 526.5 319.5 239.5\n",
    "Middlebury": "cam0=[525 0 319.5; 0 526.5 239.5; 0 0 1]\ncam1=[525 0 350; 0 526 239; 0 0 1]\n",
    "offsets": json.dumps({"fx": 525, "fy": 526.5, "x_offset": 319.5, "y_offset": 239.5}),
    "ORB-SLAM": "".join(f"Camera.{name}: {value}\n" for name, value in PARAMETERS.items()),
}


@pytest.mark.parametrize("format", FILES)
def test_read_intrinsics_parses_file_formats(tmp_path, format):
    (tmp_path / "camera").write_bytes(FILES[format].encode())
    assert read_intrinsics(str(tmp_path / "camera")) == CAMERA


@pytest.mark.parametrize(
    "format",
    [
        "Kalibr",
        "COLMAP",
        "Open3D",
        "ROS",
        "ROS message",
        "RealSense",
        "ROS INI",
        "Azure Kinect",
        "MATLAB",
    ],
)
def test_read_intrinsics_scales_from_calibrated_size(tmp_path, format):
    (tmp_path / "camera").write_text(FILES[format])
    assert read_intrinsics(tmp_path / "camera", (320, 240)) == Intrinsics(
        262.5, 263.25, 159.5, 119.5
    )


def test_read_intrinsics_expands_simple_colmap_model(tmp_path):
    (tmp_path / "cameras.txt").write_text("1 SIMPLE_RADIAL 640 480 525 320 240 0.01\n")
    assert read_intrinsics(tmp_path / "cameras.txt") == Intrinsics(525, 525, 320, 240, [0.01])


def test_read_intrinsics_accepts_strings_and_arrays(tmp_path):
    matrix = np.reshape(ROW_MAJOR, (3, 3))
    np.save(tmp_path / "K.npy", matrix)
    texts = ("525,526.5,319.5,239.5", " (525, 526.5; 319.5 239.5) ")
    for value in (*texts, [525, 526.5, 319.5, 239.5], matrix, tmp_path / "K.npy", CAMERA):
        assert read_intrinsics(value) == CAMERA


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("525,525,319.5", "3 numbers"),
        ("0,525,319.5,239.5", "above 0"),
        ((525, 525, float("nan"), 1), "finite"),
        ("3.6,3.6,320,240", "millimetres"),
        ("35,35,2016,1512", "millimetres"),
        ((1e-320, 1e-320, 0, 0), "cannot be in this image's pixels"),
        ("absent.json", "neither a file"),
    ],
)
def test_read_intrinsics_rejects_invalid_values(value, message):
    with pytest.raises(UsageError, match=message):
        read_intrinsics(value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"525,0 0 319,5\n0 526,5 239,5\n0 0 1", "decimal points"),
        (b"fx=525\nfy=526\ncx=319\ncy=239\nk1=- 0.3", "k1 has the value '- 0.3'"),
        (b"fx;fy;cx;cy\n1,050;1,050;319.5;239.5", "fx is followed by 2 numbers"),
        (b"fx=500 mm\nfy=500 mm\ncx=319\ncy=239", "is in mm"),
        (json.dumps(PARAMETERS | {"kc": [-0.3, 0.1]}).encode(), "lens parameter kc"),
        (json.dumps(PARAMETERS | {"distortion": {"a": 0.1}}).encode(), "lens parameter a"),
        (json.dumps(PARAMETERS | {"D": [0.1, None, 0, 0, 0]}).encode(), "not numeric"),
        (json.dumps(PARAMETERS | {"s1": 0.1}).encode(), "thin prism"),
        (json.dumps(PARAMETERS | {"skew": 9}).encode(), "skew of 9"),
        (b"fx=525\nfy=526,5\ncx=319\ncy=239", "fy is followed by 2 numbers"),
        (b"fx=525\nfy=526\ncx=319\ncy=239\nk1=-0,3", "k1 is followed by 2 numbers"),
        (b"K,525,0,319,0,526,239,0,0,1\nD,0.1,,0.2,0,0", "empty cell"),
        (b"fx,fy,cx,cy,k1\n525,526,319,239,#N/A", "k1 has the value '#N/A'"),
        (b"fx 525\nfy 526\ncx 319\ncy 239\nk1 unknown", "no numeric value"),
        (b"fx=525\nfy=526", "no value for cx or cy"),
        (json.dumps(PARAMETERS).encode()[:-4], "truncated"),
        (json.dumps([PARAMETERS, PARAMETERS | {"fx": 600}]).encode(), "several cameras"),
        (b"0.8 -0.6 0 1\n0.6 0.8 0 2\n0 0 1 3\n0 0 0 1", "not of the form"),
        (b"Camera\nfx,fy,cx,cy\n525,5,526,319,239", "cell count differs"),
        (b"fx: 525\nfy: 526", "pass FX,FY,CX,CY"),
        (b"K: [525, 0, 319.5, 0", "YAML is damaged"),
        (b"<storage><K>525 0", "XML is damaged"),
        (b"no camera here", "no single camera"),
        ("525 525 319 239".encode("utf-16"), "UTF-8"),
    ],
)
def test_read_intrinsics_rejects_invalid_file(tmp_path, content, message):
    (tmp_path / "camera.txt").write_bytes(content)
    with pytest.raises(DepthsalError, match=rf"camera\.txt: .*{message}"):
        read_intrinsics(tmp_path / "camera.txt")


@pytest.mark.parametrize("value", [{"fx": 600}, object(), (600, "wide", 320, 240)])
def test_read_intrinsics_rejects_non_numeric_value(value):
    with pytest.raises(UsageError, match=r"pass \(fx, fy, cx, cy\)"):
        read_intrinsics(value)


BARREL, FISHEYE = (-0.34, 0.11, 0.001, 0.002, 0.03), (0.01, 0.02, 0.03, 0.04)
KALIBR_TEMPLATE = (
    FILES["Kalibr"] + "  camera_model: {}\n  distortion_model: {}\n  distortion_coeffs: {}\n"
)
ROS_TEMPLATE = (
    FILES["ROS"] + "distortion_model: {}\ndistortion_coefficients: {{rows: 1, data: {}}}\n"
)
COLMAP_TEMPLATE = "1 {} 640 480 525 526.5 319.5 239.5 {}\n"
LENSES = {
    "ROS": (ROS_TEMPLATE.format("plumb_bob", [*BARREL]), BARREL, "brown-conrady"),
    "ROS, rational": (
        ROS_TEMPLATE.format("rational_polynomial", [*BARREL, 1, 2, 3]),
        (*BARREL, 1, 2, 3),
        "rational",
    ),
    "ROS, fisheye": (ROS_TEMPLATE.format("equidistant", [*FISHEYE]), FISHEYE, "fisheye"),
    "Kalibr": (
        KALIBR_TEMPLATE.format("pinhole", "radtan", [*FISHEYE]),
        (*FISHEYE, 0),
        "brown-conrady",
    ),
    "Kalibr, fisheye": (
        KALIBR_TEMPLATE.format("pinhole", "equidistant", [*FISHEYE]),
        FISHEYE,
        "fisheye",
    ),
    "COLMAP": (COLMAP_TEMPLATE.format("OPENCV_FISHEYE", "0.01 0.02 0.03 0.04"), FISHEYE, "fisheye"),
    "OpenCV": (json.dumps({"K": ROW_MAJOR, "dist_coeffs": [BARREL]}), BARREL, "brown-conrady"),
    "RealSense": (
        json.dumps(PARAMETERS | {"model": "distortion.brown_conrady", "coeffs": BARREL}),
        BARREL,
        "brown-conrady",
    ),
    "MATLAB": (
        json.dumps({"K": ROW_MAJOR, "RadialDistortion": [1, 2, 5], "TangentialDistortion": [3, 4]}),
        (1, 2, 3, 4, 5),
        "brown-conrady",
    ),
    "radial and tangential": (
        FILES["ORB-SLAM"] + "radial: [1, 2]\ntangential: [3, 4]",
        (1, 2, 3, 4, 0),
        "brown-conrady",
    ),
    "distortion matrix": (
        json.dumps({"K": ROW_MAJOR, "distortion_matrix": BARREL}),
        BARREL,
        "brown-conrady",
    ),
    "pyrealsense2": (
        f"ppx: 319.5, ppy: 239.5, fx: 525, fy: 526.5, model: Kannala Brandt4, coeffs: {[*FISHEYE]}",
        FISHEYE,
        "fisheye",
    ),
    "fisheye flag": (
        json.dumps(PARAMETERS | {"is_fisheye": True, "k1": 1, "k4": 4}),
        (1, 0, 0, 4),
        "fisheye",
    ),
    "on one line": (
        json.dumps(PARAMETERS | {"model": "kannala_brandt4", "coeffs": [*FISHEYE, 0]}).replace(
            " ", ""
        ),
        FISHEYE,
        "fisheye",
    ),
    "in a Markdown fence": (
        f"```yaml\n{ROS_TEMPLATE.format('equidistant', [*FISHEYE])}```",
        FISHEYE,
        "fisheye",
    ),
    "ORB-SLAM": (
        FILES["ORB-SLAM"]
        + "Camera.k1: 1\nCamera.k2: 2\nCamera.p1: 3\nCamera.p2: 4\nCamera.k3: 5\n",
        (1, 2, 3, 4, 5),
        "brown-conrady",
    ),
    "ORB-SLAM, fisheye": (
        FILES["ORB-SLAM"] + 'Camera.type: "KannalaBrandt8"\nCamera.k1: 1\nCamera.k3: 3\n',
        (1, 0, 3, 0),
        "fisheye",
    ),
}


@pytest.fixture
def read_calibration(tmp_path):
    def read_text(text, size=(640, 480), **options):
        (tmp_path / "camera").write_text(text)
        return read_intrinsics(tmp_path / "camera", size, **options)

    return read_text


@pytest.mark.parametrize("format", LENSES)
def test_read_intrinsics_keeps_distortion_unless_rectified(read_calibration, format):
    text, distortion, model = LENSES[format]
    camera = read_calibration(text)
    assert (camera.fx, camera.distortion, camera.model) == (525, distortion, model)
    assert read_calibration(text, rectified=True) == CAMERA


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COLMAP_TEMPLATE.format("FOV", "0.9"), "'fov' is not supported"),
        (
            COLMAP_TEMPLATE.format("THIN_PRISM_FISHEYE", "0.1 " * 8),
            "'thin_prism_fisheye' is not supported",
        ),
        (KALIBR_TEMPLATE.format("pinhole", "fov", [0.9]), "'fov' is not supported"),
        (
            KALIBR_TEMPLATE.format("omni", "radtan", [*FISHEYE]).replace("[525", "[0.9, 525"),
            "'omni' is not",
        ),
        (
            KALIBR_TEMPLATE.format("ds", "none", []).replace("[525", "[-0.2, 0.6, 525"),
            "'ds' is not",
        ),
        (json.dumps({"K": ROW_MAJOR, "D": FISHEYE}), "both the fisheye and the Brown-Conrady"),
    ],
)
def test_read_intrinsics_rejects_unsupported_lens_model(read_calibration, text, message):
    with pytest.raises(DepthsalError, match=message):
        read_calibration(text)


def test_read_intrinsics_requires_rectified_when_k_and_p_differ(read_calibration):
    text = LENSES["ROS"][0] + "projection_matrix: {data: [330,0,302,0,0,375,223,0,0,0,1,0]}"
    with pytest.raises(DepthsalError, match="rectified=True or rectified=False"):
        read_calibration(text)
    assert read_calibration(text, rectified=True) == Intrinsics(330, 375, 302, 223)
    assert read_calibration(text, rectified=False) == Intrinsics(525, 526.5, 319.5, 239.5, BARREL)


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((640, 480), Intrinsics(1000, 1000, 340, 280)),
        ((320, 240), Intrinsics(500, 500, 169.75, 139.75)),
        ((1280, 960), Intrinsics(1000, 1000, 640, 480)),
    ],
    ids=["the crop", "the crop, binned", "the full image"],
)
def test_read_intrinsics_applies_roi_as_crop(read_calibration, size, expected):
    roi = "roi: {x_offset: 300, y_offset: 200, height: 480, width: 640, do_rectify: true}"
    assert (
        read_calibration(f"height: 960\nwidth: 1280\nk: [1000,0,640,0,1000,480,0,0,1]\n{roi}", size)
        == expected
    )


def test_read_intrinsics_applies_binning_on_each_axis(read_calibration):
    text = FILES["ROS"] + "binning_x: 2\nbinning_y: 1\n"
    assert read_calibration(text, (320, 480)) == Intrinsics(262.5, 526.5, 159.5, 239.5)


@pytest.mark.parametrize("size", ["Resolution: 800x600", "Camera.cols: 800\nCamera.rows: 600"])
def test_read_intrinsics_parses_size_keys(read_calibration, size):
    assert read_calibration(f"{size}\nfx: 750\nfy: 750\ncx: 399.5\ncy: 299.5") == Intrinsics(
        600, 600, 319.5, 239.5
    )


@pytest.mark.parametrize("size", [(320, 240), (512, 384), (800, 600), (848, 480), (480, 640)])
def test_read_intrinsics_rejects_off_centre_principal_point(size):
    with pytest.raises(DepthsalError, match="another size"):
        read_intrinsics(CAMERA, size)


@pytest.mark.parametrize("cell", ["-0.2", "−0.2", "–0.2", "(0.2)", "0.2-"])
@pytest.mark.parametrize(
    "sheet", ["fx,fy,cx,cy,k1,k2\n5,5,3,2,{},0.1\n", "fx;5\nfy;5\ncx;3\ncy;2\nk1;{}\nk2;0.1\n"]
)
def test_read_intrinsics_parses_accounting_negatives(tmp_path, sheet, cell):
    (path := tmp_path / "camera.csv").write_text(sheet.format(cell), encoding="utf-8")
    assert read_intrinsics(path).distortion[:2] == (-0.2, 0.1)
