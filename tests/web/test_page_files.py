"""How the page loads, pairs and removes input files."""

import io

import numpy as np
import pytest
from file_builders import (
    SQUARE_ROI,
    apply_colormap,
    encode_gdepth_jpeg,
    encode_image,
    encode_npz,
    make_depth_uint8,
    make_rgb,
    make_room,
    rescale_to_uint8,
)
from page_driver import (
    DEPTH_PNG,
    FAR_BLOCK,
    IMAGE_PNG,
    NEAR_BLOCK,
    RED_SQUARE,
    WALL,
    download_result,
    drop_files,
    find_opaque_points,
    get_alert,
    get_button,
    get_control,
    get_cutout_foreground,
    get_file_label,
    get_slider,
    list_loaded_files,
    make_two_block_depth,
    parametrize_viewport,
    read_displayed_image,
    select_file,
    wait_until_ready,
)
from PIL import Image
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

FAR_BLOCK_DEPTH_PNG = encode_image(
    np.where(make_two_block_depth() == 800, 3000, make_two_block_depth()).astype(np.uint16)
)
"""A depth map without the near block, so that only the far block is salient."""
TRUNCATED_JPEG = encode_image(make_room()[0], "JPEG")[:2000]
WIDE_DEPTH_PNG = encode_image(make_two_block_depth()[:20])


def test_invalid_depth_is_removed_with_its_image(loaded_page):
    select_file(loaded_page, "depth", "wide.png", WIDE_DEPTH_PNG)
    expect(get_button(loaded_page, "Remove wide.png").last).to_be_focused()
    select_file(loaded_page, "photo", "b.png", IMAGE_PNG)
    assert (get_cutout_foreground(loaded_page), list_loaded_files(loaded_page)) == (
        {RED_SQUARE},
        ["b.png"],
    )


def test_portrait_after_removed_image_uses_embedded_depth(loaded_page):
    get_button(loaded_page, "Remove a.png").click()
    assert list_loaded_files(loaded_page) == []
    select_file(loaded_page, "photo", "portrait.jpg", encode_gdepth_jpeg(make_depth_uint8()))
    assert list_loaded_files(loaded_page) == ["portrait.jpg"]
    expect(loaded_page.get_by_alt_text("The depth map")).to_be_visible()


@pytest.mark.parametrize(
    "target_selector", ["h1", "[data-modality=photo]", "[data-modality=depth]"]
)
def test_text_file_is_rejected_and_inputs_are_retained(loaded_page, target_selector):
    drop_files(loaded_page, {"notes.txt": b"milk, eggs"}, target_selector)
    expect(get_alert(loaded_page)).to_contain_text("“notes.txt” was rejected: it is not an image")
    assert (get_cutout_foreground(loaded_page), list_loaded_files(loaded_page)) == (
        {NEAR_BLOCK, FAR_BLOCK},
        ["a.png", "a_depth.png"],
    )


def test_recovery_action_removes_truncated_image(loaded_page):
    drop_files(loaded_page, {"b.jpg": TRUNCATED_JPEG, "b_depth.png": DEPTH_PNG})
    expect(loaded_page.locator("#actions button")).to_have_text(["Remove b.jpg"])
    expect(loaded_page.locator("#with_depth img")).to_be_hidden()  # the previous image's result
    loaded_page.keyboard.press("Enter")
    assert list_loaded_files(loaded_page) == []


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "initial_files", [{}, {"a.png": IMAGE_PNG, "a_depth.png": FAR_BLOCK_DEPTH_PNG}], ids=len
)
def test_colormapped_depth_pairs_with_image_in_either_order(page, initial_files, order):
    rgb, depth_mm = make_room()
    colormapped = apply_colormap(rescale_to_uint8(-depth_mm.astype(float)), "inferno")
    files = [{"ball_depth.jpg": colormapped}, {"ball.jpg": rgb}][::order]
    if initial_files:
        drop_files(page, initial_files)
    for file in files:
        drop_files(page, {name: encode_image(image, "JPEG") for name, image in file.items()})
    wait_until_ready(page)
    assert list_loaded_files(page) == ["ball.jpg", "ball_depth.jpg"]


def test_depth_is_removed_with_image_unless_named_after_next(loaded_page):
    select_file(loaded_page, "depth", "b_depth.png", FAR_BLOCK_DEPTH_PNG)
    select_file(loaded_page, "photo", "b.png", IMAGE_PNG)
    assert get_cutout_foreground(loaded_page) == {FAR_BLOCK}
    select_file(loaded_page, "photo", "b.png", IMAGE_PNG)
    assert get_cutout_foreground(loaded_page) == {RED_SQUARE}
    expect(get_alert(loaded_page)).to_contain_text(
        "“b_depth.png” was removed with the previous image"
    )
    get_button(loaded_page, "Use it for this image").click()
    assert get_cutout_foreground(loaded_page) == {FAR_BLOCK}


@parametrize_viewport
@pytest.mark.parametrize("image_name", ["photo.jpg", "image.heic", "color.jpg"])
def test_depth_is_not_applied_to_next_image_with_generic_name(loaded_page, image_name):
    select_file(loaded_page, "depth", "street_depth.png", FAR_BLOCK_DEPTH_PNG)
    assert get_cutout_foreground(loaded_page) == {FAR_BLOCK}
    portrait = encode_gdepth_jpeg(rescale_to_uint8(make_two_block_depth().astype(float)))
    select_file(loaded_page, "photo", image_name, portrait)
    assert list_loaded_files(loaded_page) == [image_name]
    assert get_cutout_foreground(loaded_page) == {NEAR_BLOCK, FAR_BLOCK}


def test_undo_restores_removed_and_replaced_files(loaded_page):
    select_file(loaded_page, "depth", "far.png", FAR_BLOCK_DEPTH_PNG)
    select_file(loaded_page, "photo", "b.png", IMAGE_PNG)
    wait_until_ready(loaded_page)
    get_button(loaded_page, "Remove b.png").click()
    for expected in ({RED_SQUARE}, {FAR_BLOCK}):
        get_button(loaded_page, "Undo").click()
        assert get_cutout_foreground(loaded_page) == expected
    loaded_page.keyboard.press("Control+z")
    assert (get_cutout_foreground(loaded_page), list_loaded_files(loaded_page)) == (
        {NEAR_BLOCK, FAR_BLOCK},
        ["a.png", "a_depth.png"],
    )


def test_dropping_two_images_reports_both_names(loaded_page):
    drop_files(loaded_page, {"b.png": IMAGE_PNG, "c.png": IMAGE_PNG})
    expect(get_alert(loaded_page)).to_contain_text(
        "“b.png” and “c.png” are RGB images. Load one at"
    )
    assert list_loaded_files(loaded_page) == ["a.png", "a_depth.png"]


def test_files_are_uploaded_again_only_after_cache_miss(loaded_page, client):
    responses = []
    loaded_page.on("response", listener := lambda r: "/page/" in r.url and responses.append(r))
    get_slider(loaded_page, "Threshold").press("End")
    assert (get_cutout_foreground(loaded_page), [response.status for response in responses]) == (
        {NEAR_BLOCK},
        [200],
    )
    headers = {"Depthsal-Visit": responses[0].request.headers["depthsal-visit"]}
    client.post(
        "/page/scene", files={"photo": IMAGE_PNG}, headers=headers | {"Depthsal-Files": "x"}
    )
    get_slider(loaded_page, "Threshold").fill("0.5")
    assert get_cutout_foreground(loaded_page) == {NEAR_BLOCK, FAR_BLOCK}
    assert [response.status for response in responses] == [200, 410, 200]
    loaded_page.remove_listener("response", listener)


def test_user_mask_applies_only_to_its_image(loaded_page):
    coarse_mask = np.zeros((48, 64), np.uint8)
    coarse_mask[SQUARE_ROI] = 255
    drop_files(loaded_page, {"a_mask.png": encode_image(coarse_mask)})
    assert get_cutout_foreground(loaded_page) == {RED_SQUARE}
    expect(get_slider(loaded_page, "Threshold")).to_be_disabled()
    drop_files(loaded_page, {"b.png": IMAGE_PNG, "b_depth.png": DEPTH_PNG})
    assert get_cutout_foreground(loaded_page) == {NEAR_BLOCK, FAR_BLOCK}


def test_polarity_option_belongs_to_depth_file(loaded_page):
    polarity = loaded_page.get_by_label("Polarity")
    polarity.select_option("bright")
    assert get_cutout_foreground(loaded_page) == {RED_SQUARE, WALL}
    select_file(loaded_page, "depth", "other.png", DEPTH_PNG)
    assert get_cutout_foreground(loaded_page) == {NEAR_BLOCK, FAR_BLOCK}
    expect(polarity).to_have_value("auto")
    expect(loaded_page.locator("#notes")).to_contain_text("Assumed that darker is nearer")


def test_dropped_file_modality_is_detected_by_service(page):
    drop_files(page, {"soap_dispenser.jpg": encode_image(make_rgb(), "JPEG")})
    assert get_cutout_foreground(page) == {RED_SQUARE}
    drop_files(page, {"0001.png": DEPTH_PNG})
    assert get_cutout_foreground(page) == {NEAR_BLOCK, FAR_BLOCK}
    expect(get_file_label(page, "photo")).to_have_text("soap_dispenser.jpg")
    drop_files(
        page,
        {"grey.png": encode_image(make_depth_uint8())},
        target_selector="[data-modality=depth]",
    )
    expect(get_file_label(page, "depth")).to_have_text("grey.png")


def test_renamed_file_stays_usable_or_is_reported(page, tmp_path):
    (image_path := tmp_path / "a.png").write_bytes(IMAGE_PNG)
    page.evaluate(
        "addEventListener('change', e => window.selectedFile ??= e.target.files[0], true)"
    )
    page.set_input_files("#photo", image_path)
    wait_until_ready(page)
    image_path.rename(tmp_path / "b.png")
    get_slider(page, "Threshold").press("Home")
    assert get_cutout_foreground(page) == {RED_SQUARE}
    page.locator("#depth").evaluate(  # as if it were renamed while the file dialog was open
        """input => {
            const transfer = new DataTransfer();
            transfer.items.add(window.selectedFile);
            input.files = transfer.files;
            input.dispatchEvent(new Event("change"));
        }"""
    )
    expect(get_alert(page)).to_contain_text("“a.png” cannot be read. If it was moved, renamed")


def test_dropped_directory_is_reported(page, tmp_path):
    (tmp_path / "shoot").mkdir()
    data = {"items": [], "files": [str(tmp_path / "shoot")], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, "x": 50, "y": 30, "data": data})
    expect(get_alert(page)).to_contain_text("“shoot” is a directory")


def test_rejected_file_keeps_result_and_names_are_not_parsed_as_html(page):
    markup = "<img src=x class=injected onerror=alert(1)>"
    select_file(page, "photo", f"{markup}.png", IMAGE_PNG)
    wait_until_ready(page)
    expect(get_file_label(page, "photo")).to_have_text(f"{markup}.png")
    two_array_archive = encode_npz(
        **{markup: make_two_block_depth(), f"{markup}2": make_two_block_depth()}
    )
    for content, message in ((b"some notes", "not an image"), (two_array_archive, f"{markup}2")):
        select_file(page, "depth", f"{markup}.txt", content)
        expect(get_alert(page)).to_contain_text(message)
        assert find_opaque_points(read_displayed_image(page)) == {RED_SQUARE}
        assert page.locator(".injected").count() == 0
        get_button(page, "Dismiss").click()
        assert get_cutout_foreground(page) == {RED_SQUARE}


def test_ignore_depth_recovers_portrait_with_corrupt_depth(page):
    select_file(
        page,
        "photo",
        "a.jpg",
        encode_gdepth_jpeg(make_depth_uint8()).replace(b"iVBORw0K", b"AAAAAAAA"),
    )
    expect(get_alert(page)).to_contain_text("With “Ignore depth”, only RGB is used")
    get_button(page, "Ignore depth").click()
    assert get_cutout_foreground(page) == {RED_SQUARE}
    get_control(page, "Ignore depth").uncheck()
    expect(get_alert(page)).to_contain_text("cannot be read")
    get_control(page, "Ignore depth").check()
    select_file(page, "photo", "b.jpg", encode_gdepth_jpeg(make_depth_uint8()))
    wait_until_ready(page)
    expect(page.get_by_alt_text("The depth map")).to_be_visible()


def test_rotated_heic_is_displayed_and_saved_upright(page):
    heif, stream, exif = pytest.importorskip("pillow_heif"), io.BytesIO(), Image.Exif()
    exif[0x0112] = 6  # EXIF orientation: rotate 90° clockwise
    heif.from_pillow(Image.fromarray(make_rgb())).save(stream, exif=exif.tobytes(), quality=90)
    assert b"irot\x03" in stream.getvalue()
    select_file(page, "photo", "IMG_0001.HEIC", stream.getvalue())
    name, cutout = download_result(page)
    assert (name, cutout.shape) == ("IMG_0001-cutout.png", (64, 48, 4))
    assert (
        find_opaque_points(np.rot90(cutout))
        == find_opaque_points(np.rot90(read_displayed_image(page)))
        == {RED_SQUARE}
    )
    assert np.rot90(read_displayed_image(page, "#scene-photo img"))[RED_SQUARE][0] > 200
    select_file(page, "depth", "d.png", DEPTH_PNG)  # in the sensor's orientation
    assert find_opaque_points(np.rot90(download_result(page)[1])) == {NEAR_BLOCK, FAR_BLOCK}
