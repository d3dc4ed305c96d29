"""A message states the current cause in the page's terms, and does not obstruct the focus."""

import re

import pytest
from file_builders import encode_image, make_room
from page_driver import (
    PAGE_ROUTES,
    download_result,
    drop_files,
    get_alert,
    get_button,
    get_control,
    get_slider,
    make_two_block_depth,
    parametrize_viewport,
    select_file,
    wait_until_idle,
)
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

WIDE_DEPTH_PNG = encode_image(make_two_block_depth()[:20])
IS_FOCUS_VISIBLE_SCRIPT = """async () => {
    await new Promise(requestAnimationFrame);
    const control = document.activeElement;
    const { x, y, width, height } = control.getBoundingClientRect();
    const topmost = document.elementFromPoint(x + width / 2, y + height / 2);
    return control.contains(topmost) || control.outerHTML;
}"""


@parametrize_viewport
def test_error_for_intermediate_size_does_not_interrupt_typing(loaded_page):
    get_control(loaded_page, "Height in pixels").fill("100")
    width = get_control(loaded_page, "Width in pixels")
    width.fill("2000")
    wait_until_idle(loaded_page)
    width.press("Home")
    loaded_page.keyboard.press("Delete")
    expect(get_alert(loaded_page)).to_contain_text("“Size”")
    expect(width).to_be_focused()
    expect(width).to_be_in_viewport()
    expect(loaded_page.get_by_text("“Size”").filter(visible=True).last).to_be_in_viewport()
    loaded_page.keyboard.press("1")
    assert download_result(loaded_page)[1].shape == (100, 1000, 4)
    expect(loaded_page.locator("#message p")).to_be_empty()


@parametrize_viewport
def test_successful_download_removes_message_of_failed_one(loaded_page):
    loaded_page.route(PAGE_ROUTES, lambda route: route.abort("connectionrefused"))
    get_slider(loaded_page, "Threshold").press("End")
    get_button(loaded_page, "Download").click()
    expect(get_alert(loaded_page)).to_contain_text("was not saved. The service does not respond")
    expect(get_button(loaded_page, "Try again")).to_be_visible()
    loaded_page.unroute(PAGE_ROUTES)
    download_result(loaded_page)
    expect(loaded_page.locator("#message p")).to_be_empty()


@parametrize_viewport
def test_second_error_replaces_first(loaded_page):
    drop_files(loaded_page, {"notes.txt": b"milk, eggs"})
    expect(get_alert(loaded_page)).to_contain_text("“notes.txt” was rejected")
    get_control(loaded_page, "Width in pixels").fill("99999")
    expect(get_alert(loaded_page)).to_contain_text("“Size”")
    expect(get_alert(loaded_page)).not_to_contain_text("notes.txt")
    drop_files(loaded_page, {"list.txt": b"milk, eggs"})
    expect(get_alert(loaded_page)).to_contain_text("“list.txt” was rejected")


@pytest.mark.parametrize(
    "viewport", [{"width": width, "height": 667} for width in (1280, 390, 375)], ids=str
)
def test_focus_is_visible_after_each_shift_tab(loaded_page):
    loaded_page.get_by_role("link", name="HTTP API").focus()
    while not loaded_page.locator("#sample:focus").count():
        loaded_page.keyboard.press("Shift+Tab")
        assert loaded_page.evaluate(IS_FOCUS_VISIBLE_SCRIPT) is True


@parametrize_viewport
def test_truncated_jpeg_is_reported_with_its_cause(page):
    select_file(page, "photo", "a.jpg", encode_image(make_room()[0], "JPEG")[:100])
    expect(get_alert(page)).to_contain_text("was rejected: the file is damaged, truncated")


@parametrize_viewport
def test_error_names_no_api_field(loaded_page):
    select_file(loaded_page, "depth", "wide.png", WIDE_DEPTH_PNG)
    expect(get_alert(loaded_page)).to_have_text(re.compile(r"aspect ratios.* another pair\?$"))
