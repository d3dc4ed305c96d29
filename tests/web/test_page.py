"""The page's results, downloads and messages."""

import io
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np
import pytest
from file_builders import encode_image, make_depth_uint8, make_rgb
from page_driver import (
    DEPTH_PNG,
    DESKTOP_VIEWPORT,
    FAR_BLOCK,
    IMAGE_PNG,
    NEAR_BLOCK,
    PAGE_ROUTES,
    PHONE_VIEWPORT,
    RED_SQUARE,
    download_result,
    drop_files,
    find_opaque_points,
    get_alert,
    get_button,
    get_control,
    get_cutout_foreground,
    get_slider,
    hold_requests,
    make_two_block_depth,
    read_displayed_image,
    select_file,
    to_screen_point,
    wait_until_ready,
)
from PIL import Image
from playwright.sync_api import expect
from result_builders import read_pixels

pytestmark = pytest.mark.browser


def test_download_equals_displayed_image_at_full_size(page):
    select_file(page, "photo", "desk.png", encode_image(make_rgb().repeat(15, 0).repeat(15, 1)))
    select_file(page, "depth", "d.png", DEPTH_PNG)
    wait_until_ready(page)
    brightness = read_displayed_image(page, "#scene-depth img")[::10, ::10].sum(axis=2)
    assert brightness[NEAR_BLOCK] > brightness[FAR_BLOCK] > brightness[RED_SQUARE]
    name, cutout = download_result(page)
    assert (name, cutout.shape) == ("desk-cutout.png", (720, 960, 4))
    assert find_opaque_points(cutout[::15, ::15]) == {NEAR_BLOCK, FAR_BLOCK}
    assert np.array_equal(cutout[..., 3], read_displayed_image(page)[..., 3])

    saved = {}
    for output in ("Matte", "Mask", "Map", "Blur"):
        page.get_by_role("radio", name=output).check()
        name, saved[output] = download_result(page)
        assert name == f"desk-{output.lower()}.png"
        assert (np.atleast_3d(saved[output]) == read_displayed_image(page)[..., :3]).all()
    assert np.array_equal(saved["Matte"], cutout[..., 3])
    assert np.array_equal(saved["Mask"] == 255, cutout[..., 3] > 127)


def test_compare_shows_result_without_depth(loaded_page):
    get_control(loaded_page, "Compare without depth").check()
    assert (
        get_cutout_foreground(loaded_page),
        get_cutout_foreground(loaded_page, "without_depth"),
    ) == ({NEAR_BLOCK, FAR_BLOCK}, {RED_SQUARE})
    name, cutout = download_result(loaded_page, "Download without depth")
    assert (name, find_opaque_points(cutout)) == ("a-cutout-without-depth.png", {RED_SQUARE})


def test_crop_size_background_and_format_produce_product_image(page):
    select_file(page, "photo", "a.png", IMAGE_PNG)
    get_control(page, "Crop to the object").check()
    get_slider(page, "Margin").fill("0.5")
    assert download_result(page)[1].shape == pytest.approx((42, 42, 4), abs=5)
    get_control(page, "Background").check()
    get_control(page, "Background colour").fill("#00b140")
    get_control(page, "Width in pixels").fill("200")
    page.get_by_label("Format").select_option("jpg")
    name, image = download_result(page)
    assert (name, image.shape) == ("a-cutout.jpg", (200, 200, 3))
    assert np.abs(image[[2, 100], [2, 100]] - [[0, 177, 64], [220, 40, 30]]).max() < 6
    get_control(page, "Height in pixels").fill("99999")
    expect(get_alert(page)).to_contain_text("10000 pixels each and 2 megapixels in all")
    get_button(page, "Use the original size").click()
    assert download_result(page)[1].shape == pytest.approx((42, 42, 3), abs=5)


def test_zoom_and_pan_show_edge_over_each_backdrop(page):
    page.set_viewport_size(DESKTOP_VIEWPORT)
    select_file(page, "photo", "a.png", encode_image(make_rgb().repeat(20, 0).repeat(20, 1)))
    wait_until_ready(page)
    image, viewport = page.locator("#with_depth img"), page.locator("#with_depth .viewport")

    def locate_edge():
        """Return the screen position of the midpoint of the square's left edge."""
        box = image.bounding_box()
        return box["x"] + box["width"] * 12 / 64, box["y"] + box["height"] * 20 / 48

    x, y = locate_edge()
    page.mouse.click(x, y)
    assert image.bounding_box()["width"] == 1280
    page.mouse.click(x, y)
    expect(page.locator("#view-controls .zoom-level")).to_have_text("200%")
    assert locate_edge() == pytest.approx((x, y), abs=3)
    page.mouse.down()
    page.mouse.move(x + 100, y)
    page.mouse.up()
    viewport.press("ArrowDown")
    assert locate_edge() == pytest.approx((x + 100, y - 60), abs=3)

    clip = {"x": x, "y": y - 60, "width": 200, "height": 1}
    for backdrop, greys in (("White", {255}), ("Black", {0}), ("Checkerboard", {255, 211})):
        get_control(page, backdrop).check()
        (row,) = read_pixels(io.BytesIO(page.screenshot(clip=clip)))
        assert ({*row[:30, 0]}, row[-1, :3].tolist()) == (greys, [220, 40, 30])
    get_slider(page, "Threshold").press("ArrowRight")
    wait_until_ready(page)
    assert locate_edge() == pytest.approx((x + 100, y - 60), abs=3)
    get_button(page, "Fit").click()
    assert image.bounding_box()["width"] <= viewport.bounding_box()["width"]


def test_controls_without_effect_are_disabled(page):
    def get_disabled_controls():
        wait_until_ready(page)
        controls = page.locator("form [disabled]:is([name], option)")
        return {*controls.evaluate_all("nodes => nodes.map(node => node.name ?? node.value)")}

    select_file(page, "photo", "a.png", IMAGE_PNG)
    assert get_disabled_controls() == {
        "no_depth",
        "near",
        "compare",
        "background",
        "margin",
        "blur_strength",
        "jpg",
    }
    select_file(page, "depth", "d.png", DEPTH_PNG)
    get_control(page, "Background").check()
    assert get_disabled_controls() == {"backdrop", "margin", "blur_strength"}
    page.get_by_role("radio", name="Map").check()
    assert {"threshold", "refine", "crop", "backdrop"} <= get_disabled_controls()
    expect(page.locator("#notes")).not_to_contain_text("no effect")


def test_threshold_label_matches_result_after_history_navigation(loaded_page, base_url):
    external_urls = []
    loaded_page.route(
        lambda url: not url.startswith((f"{base_url}/", "blob:")),
        lambda route: (external_urls.append(route.request.url), route.abort()),
    )
    get_slider(loaded_page, "Threshold").fill("0.9")
    assert get_cutout_foreground(loaded_page) == {NEAR_BLOCK}
    loaded_page.get_by_role("link", name="HTTP API").click()
    loaded_page.get_by_text("/v1/predict").first.click()
    expect(loaded_page.get_by_text("Depth units per metre")).to_be_visible()
    while loaded_page.url != f"{base_url}/":  # Expanding a route adds a history entry.
        loaded_page.go_back()
    label = loaded_page.locator("[data-value-of=threshold]")
    expect(label).to_have_text(f"{float(loaded_page.input_value('[name=threshold]')):.2f}")
    drop_files(loaded_page, {"a_depth.png": DEPTH_PNG, "a.png": IMAGE_PNG})
    assert (
        get_cutout_foreground(loaded_page)
        == {"0.90": {NEAR_BLOCK}, "0.50": {NEAR_BLOCK, FAR_BLOCK}}[label.text_content()]
    )
    assert not external_urls


@pytest.mark.parametrize(
    ("route_handler", "message"),
    [
        (lambda route: route.abort("connectionrefused"), "does not respond"),
        (lambda route: route.fulfill(status=408), "The upload timed out"),
        (lambda route: route.fulfill(status=502, body="<html>"), "status 502"),
    ],
    ids=["stopped", "408", "proxy"],
)
def test_failed_request_keeps_result_and_offers_retry(loaded_page, route_handler, message):
    loaded_page.route(PAGE_ROUTES, route_handler)
    get_slider(loaded_page, "Threshold").press("End")
    expect(get_alert(loaded_page)).to_contain_text(message)
    assert find_opaque_points(read_displayed_image(loaded_page)) == {NEAR_BLOCK, FAR_BLOCK}
    expect(loaded_page.locator("#with_depth figcaption")).to_contain_text(
        "From before your last change"
    )
    loaded_page.unroute(PAGE_ROUTES)
    get_button(loaded_page, "Try again").click()
    assert get_cutout_foreground(loaded_page) == {NEAR_BLOCK}
    expect(loaded_page.locator("#message p")).to_be_empty()


def test_full_queue_shows_busy_message(page, base_url, client):
    with ExitStack() as stalled:
        while client.post("/v1/predict").status_code != 503:
            connection = socket.create_connection(("127.0.0.1", urlsplit(base_url).port))
            stalled.enter_context(connection).sendall(
                b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n"
                b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
            )
        select_file(page, "photo", "a.bmp", encode_image(np.tile(make_rgb(), (15, 15, 1)), "BMP"))
        expect(get_alert(page)).to_contain_text("busy with other images")
    while client.post("/v1/predict").status_code == 503:
        pass
    get_button(page, "Try again").click()
    wait_until_ready(page)


def test_clear_aborts_pending_request(loaded_page):
    with hold_requests(loaded_page) as wait_for_request:
        get_slider(loaded_page, "Threshold").press("End")
        wait_for_request()
        with loaded_page.expect_event("requestfailed"):
            get_button(loaded_page, "Clear").click()
        assert loaded_page.locator("img[src]").count() == 0
        expect(loaded_page.get_by_text("Drop an image anywhere")).to_be_visible()
    drop_files(loaded_page, {"a_depth.png": DEPTH_PNG, "a.png": IMAGE_PNG})
    assert get_cutout_foreground(loaded_page) == {NEAR_BLOCK, FAR_BLOCK}
    expect(loaded_page.locator("[data-value-of=threshold]")).to_have_text("0.50")


def test_sample_loads_by_keyboard_fits_phone_and_is_announced(page):
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("The cut-out of motorcycle.jpg is ready.")
    expect(get_button(page, "Image motorcycle.jpg")).to_be_visible()
    expect(get_button(page, "Depth map motorcycle_depth.png")).to_be_visible()
    assert page.locator("[type=file]:visible").count() == 0  # It would display "No file chosen"
    for name in ("The image", "The cut-out"):
        assert page.get_by_alt_text(name).bounding_box()["width"] > 320
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("radio", name="Map").check()
    toy_output = download_result(page)[1]
    page.get_by_label("Model").select_option("cpfp-lite")
    assert not np.array_equal(download_result(page)[1], toy_output)


@pytest.mark.parametrize("size", [(40, 1200), (1200, 40)])
def test_extreme_aspect_ratio_fits_viewport(page, size):
    select_file(
        page, "photo", "a" * 200 + ".png", encode_image(Image.fromarray(make_rgb()).resize(size))
    )
    select_file(
        page, "depth", "d.png", encode_image(Image.fromarray(make_depth_uint8()).resize(size))
    )
    get_control(page, "Compare without depth").check()
    wait_until_ready(page)
    for viewport_size in (PHONE_VIEWPORT, DESKTOP_VIEWPORT):
        page.set_viewport_size(viewport_size)
        page.wait_for_function(
            """() => [...document.images].every(image => image.complete
                && image.height < innerHeight && image.width < innerWidth)"""
        )
        width, height = page.evaluate(
            "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
        )
        assert width == viewport_size["width"] and height < 4 * viewport_size["height"]


@pytest.mark.parametrize(
    "next_action",
    [
        lambda page: page.get_by_role("radio", name="Map").check(),
        lambda page: get_button(page, "Remove a.png").click(),
        lambda page: select_file(page, "photo", "b.png", IMAGE_PNG),
    ],
    ids=["tab", "removal", "photo"],
)
def test_pending_download_saves_result_requested_at_click(loaded_page, next_action):
    with (
        loaded_page.expect_download() as download_info,
        hold_requests(loaded_page) as wait_for_request,
    ):
        get_slider(loaded_page, "Threshold").press("End")
        get_button(loaded_page, "Download").click()
        wait_for_request()
        expect(get_button(loaded_page, "Preparing…")).to_have_attribute("aria-busy", "true")
        next_action(loaded_page)
    saved = (
        download_info.value.suggested_filename,
        find_opaque_points(read_pixels(download_info.value.path())),
    )
    assert saved == ("a-cutout.png", {NEAR_BLOCK})


def test_failed_download_reports_file_name(loaded_page):
    loaded_page.route(PAGE_ROUTES, lambda route: route.abort("connectionrefused"))
    get_slider(loaded_page, "Threshold").press("End")
    expect(get_alert(loaded_page)).to_contain_text("does not respond")
    get_button(loaded_page, "Download").click()
    expect(get_alert(loaded_page)).to_contain_text("“a-cutout.png” was not saved")


@pytest.mark.parametrize("size", [PHONE_VIEWPORT, DESKTOP_VIEWPORT])
def test_error_is_visible_covers_no_control_and_focuses_action(loaded_page, size):
    loaded_page.set_viewport_size(size)
    loaded_page.evaluate("scrollTo(0, 9999)")
    select_file(loaded_page, "depth", "wide.png", encode_image(make_two_block_depth()[:20]))
    expect(loaded_page.locator("#actions button")).to_be_focused()
    expect(loaded_page.locator("#message")).to_be_in_viewport(ratio=0.99)
    overlaps = loaded_page.locator("form :is(button, input, select):visible").evaluate_all(
        """controls => {
            const a = document.querySelector("#message").getBoundingClientRect();
            return controls.map(control => control.getBoundingClientRect()).map(b =>
                a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom);
        }"""
    )
    assert set(overlaps) == {False}
    get_button(loaded_page, "Dismiss").click()
    expect(loaded_page.locator("#message p")).to_be_empty()


def test_empty_result_suggests_lower_threshold_unless_at_minimum(page):
    select_file(page, "photo", "wall.png", encode_image(make_rgb()[:, 40:] * np.uint8([0, 1, 1])))
    get_control(page, "Crop to the object").check()
    expect(get_alert(page)).to_have_text(
        "No salient object was found. Select an object manually, or lower “Threshold”."
    )
    expect(get_button(page, "Download")).to_be_disabled()
    get_slider(page, "Threshold").press("Home")
    expect(get_alert(page)).to_have_text("No salient object was found. Select an object manually.")


def test_file_above_upload_limit_is_rejected(loaded_page):
    select_file(loaded_page, "depth", "huge.png", bytes(3_000_001))
    expect(get_alert(loaded_page)).to_contain_text("“huge.png” exceeds the upload limit of 3 MB")


def test_actual_size_shows_small_result_unscaled(loaded_page):
    get_button(loaded_page, "Actual size").click()
    expect(loaded_page.locator("#view-controls .zoom-level")).to_have_text("100%")
    assert loaded_page.locator("#with_depth img").bounding_box()["width"] == 64
    expect(get_button(loaded_page, "Zoom out")).to_be_disabled()


def test_low_confidence_warning_is_hidden_after_prompt(loaded_page):
    warning = loaded_page.locator("#low-confidence")
    get_control(loaded_page, "Ignore depth").check()
    assert get_cutout_foreground(loaded_page) == {RED_SQUARE}
    expect(warning).to_be_hidden()
    ramp = np.tile(
        np.linspace(3000, 800, 64).astype(np.uint16), (48, 1)
    )  # gives mid-range saliency
    select_file(loaded_page, "depth", "ramp.png", encode_image(ramp))
    expect(warning).to_be_visible()
    expect(loaded_page.get_by_role("status")).to_contain_text("confidence is low")
    loaded_page.mouse.click(*to_screen_point(loaded_page.locator("#scene .picker"), 20, 60))
    expect(warning).to_be_hidden()
