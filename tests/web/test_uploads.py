"""Modality detection for uploads, and the pairing of depth file names with image names."""

import numpy as np
import pytest
from file_builders import apply_colormap, encode_image, encode_npy, make_room, rescale_to_uint8

RGB, DEPTH_MM = make_room()
IMAGE_JPEG, DEPTH_PNG = encode_image(RGB, "JPEG"), encode_image(DEPTH_MM)
OTHER_IMAGE_JPEG = encode_image(make_room(5)[0], "JPEG")
DEPTH_UINT8 = rescale_to_uint8(-DEPTH_MM.astype(float))
MASK_PNG = encode_image((DEPTH_MM < 1500) * np.uint8(255))


@pytest.mark.parametrize(
    "files",
    [
        [("soap_dispenser.jpg", IMAGE_JPEG, "photo")],
        [("depth of field.jpg", IMAGE_JPEG, "photo")],
        [("0001.png", DEPTH_PNG, "depth")],
        [("a.npy", encode_npy(DEPTH_MM), "depth"), ("b.jpg", IMAGE_JPEG, "photo")],
        [("a.png", encode_image(DEPTH_UINT8), "depth"), ("a.jpg", IMAGE_JPEG, "photo")],
        [
            ("a_depth.png", encode_image(apply_colormap(DEPTH_UINT8, "inferno")), "depth"),
            ("a.jpg", IMAGE_JPEG, "photo"),
        ],
        [
            ("a_mask.png", MASK_PNG, "mask"),
            ("a.jpg", IMAGE_JPEG, "photo"),
            ("a_disp.png", DEPTH_PNG, "depth"),
        ],
        [("a.jpg", IMAGE_JPEG, "photo"), ("a.jpg", OTHER_IMAGE_JPEG, "photo")],
        [("../../a.jpg", IMAGE_JPEG, "photo"), ("猫" * 300 + ".png", DEPTH_PNG, "depth")],
        [("..", IMAGE_JPEG, "photo")],
        [("a_depth.jpg", encode_image(apply_colormap(DEPTH_UINT8, "inferno"), "JPEG"), "depth")],
    ],
    ids=lambda files: " ".join(name[:20] for name, *_ in files),
)
def test_modalities_follow_directory_pairing_and_leave_no_files(client, server_directory, files):
    before = set(server_directory.rglob("*"))
    response = client.post("/page/modalities", files=[("files", file[:2]) for file in files])
    assert response.json() == [modality for *_, modality in files]
    assert set(server_directory.rglob("*")) == before


@pytest.mark.parametrize(
    ("depth_name", "image_names", "expected"),
    [
        ("b_depth.png", ["a.jpg", "b.jpg"], [False, True]),
        ("depth1.png", ["img1.jpg", "img2.jpg"], [True, False]),
        ("depth.png", ["color.jpg", "photo.jpg"], [False, False]),
    ],
)
def test_match_names_follows_directory_pairing(client, depth_name, image_names, expected):
    assert (
        client.post("/page/match-names", data={"depth": depth_name, "photos": image_names}).json()
        == expected
    )
