"""The HTTP API, whose default toy model segments near pixels, or red ones without depth."""

import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import camera_rig
import numpy as np
import OpenEXR
import pytest
from file_builders import (
    SQUARE_ROI,
    encode_gdepth_jpeg,
    encode_image,
    encode_npy,
    make_depth_mm,
    make_rgb,
)
from PIL import ExifTags, Image, ImageCms
from plyfile import PlyData
from result_builders import read_pixels

import depthsal
from depthsal.errors import format_option, use_option_formatter
from depthsal.web.messages import OPTION_LABELS, VALUE_LABELS, format_as_label

NEAR_ROI = np.s_[28:44, 40:60]
"""The object in the depth map. It does not overlap the image's red square."""
IMAGE_PNG = encode_image(make_rgb())


def encode_depth(roi=NEAR_ROI):
    values = np.full((48, 64), 3000, np.uint16)
    values[roi] = 800
    return encode_image(values)


DEPTH_PNG = encode_depth()


@pytest.fixture
def post(client):
    def send_request(**fields):
        fields = {"photo": IMAGE_PNG} | fields
        files = {k: v for k, v in fields.items() if isinstance(v, bytes | tuple)}
        data = {k: v for k, v in fields.items() if k not in files}
        return client.post("/v1/predict", files=files, data=data)

    return send_request


def decode_png(response):
    assert (response.status_code, response.headers["content-type"]) == (200, "image/png")
    return read_pixels(io.BytesIO(response.content))


def matches_roi(response, roi):
    ground_truth = np.zeros((48, 64), bool)
    ground_truth[roi] = True
    predicted = decode_png(response) > 127
    return (predicted & ground_truth).sum() / (predicted | ground_truth).sum() > 0.85


def test_predict_registers_depth_from_values_and_rejects_path(post, tmp_path):
    fields = {
        "photo": encode_image(camera_rig.render_rgb()),
        "depth": encode_image(camera_rig.render_depth_mm()),
        "depth_scale": 1000,
        "intrinsics": "300,300,157,121",
        "depth_intrinsics": "110,110,80.5,58,plumb_bob,0.001,0,0,0,0",
        "extrinsics": json.dumps(camera_rig.EXTRINSICS.tolist()),
        "threshold": 0.8,
        "output": "objects",
    }
    board = max(post(**fields).json()["objects"], key=lambda obj: obj["area"])
    assert board["centre"] == pytest.approx(camera_rig.BOARD_CENTRE, abs=0.01)
    np.savetxt(tmp_path / "pose.txt", camera_rig.EXTRINSICS)
    error_response = post(**fields | {"extrinsics": str(tmp_path / "pose.txt")})
    assert error_response.is_client_error
    assert "12 or 16 numbers" in error_response.text


def test_server_binds_loopback_and_lists_model_names(base_url, client):
    assert urlsplit(base_url).hostname == "127.0.0.1"
    assert client.get("/health").json() == {"models": ["toy", "cpfp-lite"], "max_megabytes": 3}


def test_predict_uses_depth_and_reports_assumptions(post):
    with_depth, without_depth = post(depth=DEPTH_PNG), post()
    assert matches_roi(with_depth, NEAR_ROI) and matches_roi(without_depth, SQUARE_ROI)
    assert [r.headers["Depthsal-Depth-Used"] for r in (with_depth, without_depth)] == [
        "true",
        "false",
    ]
    assert json.loads(with_depth.headers["Depthsal-Notes"])[-1].startswith(
        "Assumed that darker is nearer"
    )


def test_predict_matches_library_for_bundled_model(post):
    expected = depthsal.predict(IMAGE_PNG, DEPTH_PNG, model="cpfp-lite").saliency * 255
    assert np.abs(decode_png(post(depth=DEPTH_PNG, model="cpfp-lite")) - expected).max() < 0.6


def test_predict_takes_polarity_from_field_or_file_name(post):
    def is_wall_salient(response):
        return decode_png(response)[0, 0] > 127

    assert is_wall_salient(post(depth=DEPTH_PNG, near="bright"))
    assert is_wall_salient(post(depth=("disparity.png", DEPTH_PNG)))
    assert not is_wall_salient(post(depth=("disparity.png", DEPTH_PNG), near="dark"))


def test_predict_uses_embedded_portrait_depth(post):
    distances = np.full((48, 64), 250, np.uint8)
    distances[NEAR_ROI] = 10
    assert matches_roi(post(photo=encode_gdepth_jpeg(distances)), NEAR_ROI)
    assert matches_roi(post(photo=encode_gdepth_jpeg(distances), no_depth="true"), SQUARE_ROI)


def test_predict_measures_objects_in_metres(post):
    response = post(
        depth=DEPTH_PNG, output="objects", depth_scale=1000, intrinsics="80,80,31.5,23.5"
    )
    (obj,) = response.json()["objects"]
    assert (obj["box"], obj["distance"], obj["unit"]) == ([40, 28, 60, 44], 0.8, "metres")
    assert obj["centre"] == pytest.approx([0.18, 0.12, 0.8], abs=0.01)


def test_cutout_supports_transparent_colour_and_image_backgrounds(post):
    green = encode_image(np.full((9, 9, 3), (0, 177, 64), np.uint8))
    assert decode_png(post(output="cutout"))[[0, 20], [0, 20], 3].tolist() == [0, 255]
    for background in ({"background": "#00b140"}, {"background_picture": green}):
        composite = decode_png(post(output="cutout", **background))
        assert composite[[0, 20], [0, 20]].tolist() == [[0, 177, 64], [220, 40, 30]]


@pytest.mark.parametrize(
    ("suffix", "name"), [("png", "PNG"), ("jpg", "JPEG"), ("webp", "WEBP"), ("tiff", "TIFF")]
)
def test_product_image_matches_command_line(
    post, cli, toy_model, identity_refiner, tmp_path, suffix, name
):
    exif, tags = Image.Exif(), ExifTags.Base
    exif[ExifTags.IFD.Exif] = {tags.DateTimeOriginal: "2021:03:04 05:06:07"}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    image, output_path = tmp_path / "a.jpg", tmp_path / f"b.{suffix}"
    image.write_bytes(
        encode_image(make_rgb(), "JPEG", exif=exif, dpi=(300, 300), icc_profile=profile)
    )
    options = {"output": "cutout", "background": "white", "margin": 0.25, "size": "90x60"}
    response = post(photo=image.read_bytes(), crop=True, format=suffix, **options)
    flags = [f"--{name}={value}" for name, value in options.items()]
    cli(
        "predict",
        image,
        "--model",
        toy_model,
        "--refiner",
        identity_refiner,
        "--crop",
        *flags,
        "-o",
        output_path,
    )

    assert response.headers["content-type"] == f"image/{name.lower()}"
    assert np.array_equal(read_pixels(io.BytesIO(response.content)), read_pixels(output_path))
    with Image.open(io.BytesIO(response.content)) as decoded:
        exif_tags = decoded.getexif()
        assert (decoded.format, decoded.size, decoded.info["icc_profile"]) == (
            name,
            (90, 60),
            profile,
        )
        assert round(decoded.info.get("dpi", [exif_tags.get(tags.XResolution)])[0]) == 300
        dates = {**exif_tags, **exif_tags.get_ifd(ExifTags.IFD.Exif)}
        assert dates[tags.DateTimeOriginal] == "2021:03:04 05:06:07"
        assert ExifTags.IFD.GPSInfo not in exif_tags


def test_user_mask_replaces_automatic_selection(post):
    coarse_mask = np.zeros((48, 64), np.uint8)
    coarse_mask[NEAR_ROI] = 255
    response = post(mask=encode_image(coarse_mask), output="matte", threshold=0.9)
    assert matches_roi(response, NEAR_ROI)
    assert "threshold has no effect with mask" in response.headers["Depthsal-Notes"]
    files = {"mask": encode_image(coarse_mask), "depth": DEPTH_PNG, "background_picture": IMAGE_PNG}
    assert post(output="cutout", **files).status_code == 200


def test_user_mask_follows_exif_orientation(post):
    coarse_mask = np.zeros((48, 64), np.uint8)
    coarse_mask[SQUARE_ROI] = 255
    image = encode_image(make_rgb(), "JPEG", orientation=6)
    for mask in (coarse_mask, np.rot90(coarse_mask, -1)):
        response = post(photo=image, mask=encode_image(mask), output="mask")
        assert (np.rot90(decode_png(response)) == coarse_mask).mean() > 0.99


def test_threshold_and_blur_strength_affect_output(post):
    empty_response = post(output="mask", threshold=1)
    assert (
        empty_response.headers["Depthsal-Found"] == "false" and not decode_png(empty_response).any()
    )
    noisy = make_rgb() + np.random.default_rng(0).integers(0, 20, (48, 64, 3), np.uint8)
    blurred = [post(photo=encode_image(noisy), output="blur", blur_strength=s) for s in (0, 5)]
    assert [np.array_equal(decode_png(response), noisy) for response in blurred] == [True, False]


def test_concurrent_clients_receive_own_responses(post):
    rois = [np.s_[10:30, left : left + 14] for left in range(2, 50, 3)]
    with ThreadPoolExecutor(16) as clients:
        responses = clients.map(lambda roi: post(depth=encode_depth(roi)), rois)
    assert all(map(matches_roi, responses, rois, strict=False))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"photo": b"<html>"}, "the image: it is not an image"),
        ({"photo": ("a.png", b"")}, "the image: the file is empty"),
        ({"photo": IMAGE_PNG[:100]}, "the image: the file is damaged"),
        (
            {"depth": encode_npy(np.array([[{}]]))},
            "the depth map: its dtype object is not a real number",
        ),
        ({"depth": encode_image(make_depth_mm().T)}, "aspect ratios"),
        ({"depth": DEPTH_PNG, "no_depth": "true"}, "not both"),
        ({"threshold": "nan"}, "threshold"),
        ({"treshold": "0.3"}, "treshold:"),
        ({"output": "enhanced-depth"}, "no enhanced depth"),
        ({"intrinsics": "1,2,3"}, "3 numbers"),
        ({"background": "white"}, "output=cutout"),
        ({"background": "#ffffff80", "output": "cutout"}, "opaque"),
        ({"background": "rgb(300,0,0)", "output": "cutout"}, "opaque colour"),
        ({"mask": b"text"}, "the mask: it is not an image"),
        ({"mask": encode_image(np.full((64, 48), 255, np.uint8))}, "does not fit the 64×48 image"),
        ({"format": "gif"}, "format must be one of"),
        ({"format": "jpg", "output": "cutout"}, "pass background=white"),
        ({"size": "2000x2000", "output": "cutout"}, "and 2 megapixels in all"),
        ({"crop": "true", "threshold": "1", "output": "cutout"}, "nothing salient"),
        ({"refiner": "refiner.onnx"}, "refiner: unknown field"),
        ({"background_picture": b"text", "output": "cutout"}, "background_picture:"),
    ],
)
def test_invalid_input_returns_422_with_cause(post, fields, message):
    response = post(**fields)
    assert response.status_code == 422 and message in response.json()["detail"]


@pytest.mark.parametrize("field", ["photo", "depth", "mask", "model", "background", "intrinsics"])
def test_fields_reject_file_paths(post, toy_model, tmp_path, field):
    valid_contents = {
        "depth": DEPTH_PNG,
        "model": toy_model.read_bytes(),
        "intrinsics": b"80 80 32 24",
    }
    (tmp_path / "file").write_bytes(valid_contents.get(field, IMAGE_PNG))
    existing, absent = (
        post(output="cutout", **{field: str(tmp_path / name)}) for name in ("file", "absent")
    )
    assert existing.status_code == 422 and field in existing.json()["detail"]
    assert existing.json() == absent.json()


def test_decompression_bombs_are_rejected(post, tmp_path):
    huge, archive = np.zeros((1500, 2000), np.uint8), io.BytesIO()
    np.savez_compressed(archive, depth=huge)
    for fields in (
        {"photo": encode_image(huge)},
        {"photo": encode_gdepth_jpeg(huge)},
        {"depth": archive.getvalue()},
        {"mask": encode_image(huge)},
        {"background_picture": encode_image(huge), "output": "cutout"},
    ):
        assert "limit of 2 megapixels" in post(**fields).json()["detail"]
    for count, status in ((2, 200), (20, 422)):
        channels = {
            name: np.ones((600, 800), np.float16) for name in "ZABCDEFHIJKLMNOPQSTU"[:count]
        }
        OpenEXR.File({}, channels).write(str(tmp_path / "layers.exr"))
        assert post(depth=(tmp_path / "layers.exr").read_bytes()).status_code == status


@pytest.mark.parametrize(
    "request_tail",
    [
        b"Content-Length: 3000001\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\nffffff\r\n--b\r\n"
        b'Content-Disposition: form-data; name="photo"; filename="a"\r\n\r\n' + bytes(3_000_001),
    ],
    ids=["declared", "chunked"],
)
def test_oversized_body_is_rejected_before_completion(base_url, request_tail):
    with socket.create_connection(("127.0.0.1", urlsplit(base_url).port), timeout=60) as connection:
        connection.sendall(b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\n")
        connection.sendall(b"Content-Type: multipart/form-data; boundary=b\r\n" + request_tail)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_uploads_leave_no_temporary_files(post, server_directory):
    noise = np.random.default_rng(0).integers(0, 255, (700, 900, 3), np.uint8)
    before = set(server_directory.rglob("*"))
    assert post(photo=encode_image(noise, "BMP")).status_code == 200  # too large to stay in memory
    assert set(server_directory.rglob("*")) == before


def test_duplicate_query_and_ignored_options_are_reported(client, post):
    duplicate_field = post(threshold=["0.2", "0.8"])
    query = client.post("/v1/predict?output=mask", files={"photo": IMAGE_PNG})
    duplicate_file = client.post("/v1/predict", files=[("photo", IMAGE_PNG)] * 2)
    for response, name in (
        (duplicate_field, "threshold"),
        (query, "output"),
        (duplicate_file, "photo"),
    ):
        assert response.status_code == 422 and response.json()["detail"].startswith(name)
    assert "blur_strength has no effect" in post(blur_strength=2).headers["Depthsal-Notes"]


def test_form_errors_explain_usage_and_size_limit(post):
    for text in ("depth.png", "x" * 5000):
        assert "-F depth=@FILE" in post(depth=text).json()["detail"]
    large = post(photo=bytes(3_000_001))
    assert large.status_code == 413 and "3 MB" in large.json()["detail"]


def test_messages_use_field_names_in_api_and_labels_on_page(client, post):
    notes = post(depth=DEPTH_PNG, intrinsics="80,80,32,24", output="objects").headers[
        "Depthsal-Notes"
    ]
    assert "; specify its unit with depth_scale" in notes
    with use_option_formatter(format_as_label):
        assert format_option("side_by_side", False) == "“Side-by-side: No”"
    page = client.get("/").text
    assert all(f">{text}" in page for text in (*OPTION_LABELS.values(), *VALUE_LABELS.values()))
    form = {"files": {"photo": IMAGE_PNG}, "data": {"threshold": "2"}}
    response = client.post(
        "/page/scene", headers={"Depthsal-Visit": "a", "Depthsal-Files": "1"}, **form
    )
    assert "“Threshold”" in response.json()["detail"]


def test_prompts_select_among_objects(post):
    values = np.full((48, 64), 3000, np.uint16)
    values[NEAR_ROI], values[2:16, 40:60] = 800, 1200
    scene = {"depth": encode_image(values), "depth_scale": 1000}

    def get_distances(**fields):
        return [o["distance"] for o in post(**scene, output="objects", **fields).json()["objects"]]

    assert (
        get_distances()
        == get_distances(point=["50,8", "50,36"])
        == get_distances(object=[2, 1])
        == [0.8, 1.2]
    )
    assert (
        get_distances(point="50,8")
        == get_distances(object=2)
        == get_distances(box="38,0,62,18")
        == [1.2]
    )
    assert get_distances(box=["38,0,62,18", "38,26,62,46"]) == [0.8, 1.2]
    assert get_distances(exclude="50,36") == [1.2]
    assert get_distances(exclude=["50,36", "50,8"]) == []
    assert decode_png(post(**scene, output="labels"))[[36, 8, 22], 50].tolist() == [1, 2, 0]
    cloud = post(**scene, output="points", intrinsics="80,80,32,24", object=2).content
    assert np.unique(PlyData.read(io.BytesIO(cloud))["vertex"]["z"]) == pytest.approx([1.2])
    for fields, message in [
        ({"point": "99,1"}, "outside the 64×48 image"),
        ({"box": "5,5,5,9"}, "is empty"),
        ({"object": 3}, "the last is object=2"),
        ({"object": "one"}, "object: "),
        ({"output": "points"}, "intrinsics"),
    ]:
        error_response = post(**scene, **fields)
        assert (error_response.status_code, message in error_response.json()["detail"]) == (
            422,
            True,
        )


def test_headers_report_confidence(post):
    ramp = encode_image(np.tile(np.linspace(3000, 800, 64).astype(np.uint16), (48, 1)))
    confident, ambiguous = (post(depth=depth, output="objects") for depth in (DEPTH_PNG, ramp))
    for response, doubtful in ((confident, "false"), (ambiguous, "true")):
        assert float(response.headers["Depthsal-Confidence"]) == response.json()["confidence"]
        assert response.headers["Depthsal-Doubtful"] == doubtful


def test_scribbles_match_python_api(post, toy_model):
    keep, remove = np.zeros((2, 96, 128), np.uint8)
    keep[38:42, 36:52] = remove[70:74, 90:110] = 255
    files = {"keep": encode_image(keep), "remove": encode_image(remove)}
    matte = decode_png(post(depth=DEPTH_PNG, output="matte", no_refine=True, **files))
    result = depthsal.predict(IMAGE_PNG, DEPTH_PNG, model=toy_model, no_refine=True)
    assert np.array_equal(matte, result.select(keep=keep, remove=remove).matte)
    assert (result.matte[20, 22], matte[20, 22], result.matte[36, 50], matte[36, 50]) == (
        0,
        255,
        255,
        0,
    )
    for invalid_content, message in (
        (b"notes", "scribble image to keep"),
        (encode_image(keep[:50]), "does not fit"),
    ):
        error_response = post(keep=invalid_content)
        assert (error_response.status_code, message in error_response.json()["detail"]) == (
            422,
            True,
        )


def test_max_distance_omits_distant_object(post):
    fields = {"depth": DEPTH_PNG, "output": "objects"}
    responses = (post(**fields, depth_scale=1000, max_distance=limit) for limit in (0.5, 1))
    assert [len(response.json()["objects"]) for response in responses] == [0, 1]
    assert "requires metric depth" in post(**fields, max_distance=1).text
