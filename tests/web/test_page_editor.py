"""The page's editor: point prompts, box prompts and scribbles."""

import io

import numpy as np
import pytest
from file_builders import SQUARE_ROI, encode_image
from page_driver import (
    DEPTH_PNG,
    DESKTOP_VIEWPORT,
    FAR_BLOCK,
    IMAGE_PNG,
    NEAR_BLOCK,
    PHONE_VIEWPORT,
    RED_SQUARE,
    WALL,
    apply_tool,
    close_editor,
    download_result,
    drag_mouse,
    drag_touch,
    drop_files,
    find_opaque_points,
    get_alert,
    get_button,
    get_control,
    get_cutout_foreground,
    get_edits,
    get_file_label,
    get_preview_foreground,
    get_slider,
    make_line_through,
    open_editor,
    parametrize_viewport,
    select_file,
    select_tool,
    to_screen_point,
    wait_until_ready,
)
from playwright.sync_api import expect
from result_builders import read_pixels

from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE
from depthsal.segmentation.edit_list import MAX_EDIT_COUNT

pytestmark = pytest.mark.browser


@parametrize_viewport
def test_click_or_box_selects_one_object_of_current_image(loaded_page):
    loaded_page.mouse.click(*to_screen_point(loaded_page.locator("#scene .picker"), *FAR_BLOCK))
    expect(loaded_page.locator("#edit-summary")).to_have_text("Selected by point 50, 8")
    assert get_cutout_foreground(loaded_page) == {FAR_BLOCK}

    picker = open_editor(loaded_page)
    assert get_preview_foreground(loaded_page) == {FAR_BLOCK}
    select_tool(loaded_page, "Select")
    drag_mouse(loaded_page, to_screen_point(picker, 45, 61), to_screen_point(picker, 26, 38))
    expect(loaded_page.locator("#edit-summary")).to_have_text("Selected by box 38, 26, 62, 46")
    assert (
        get_preview_foreground(loaded_page)
        == close_editor(loaded_page)
        == find_opaque_points(download_result(loaded_page)[1])
        == {NEAR_BLOCK}
    )

    drop_files(loaded_page, {"b_depth.png": DEPTH_PNG, "b.png": IMAGE_PNG})
    expect(loaded_page.get_by_role("status")).to_contain_text("b.png is ready")
    assert get_cutout_foreground(loaded_page) == {NEAR_BLOCK, FAR_BLOCK}


@parametrize_viewport
def test_add_extends_automatic_result(loaded_page):
    get_slider(loaded_page, "Threshold").fill("0.9")
    picker = open_editor(loaded_page)
    assert get_preview_foreground(loaded_page) == {NEAR_BLOCK}
    loaded_page.touchscreen.tap(*to_screen_point(picker, *RED_SQUARE))
    assert get_edits(loaded_page) == [{"action": "add", "point": [22, 20]}]
    assert close_editor(loaded_page) == {NEAR_BLOCK, RED_SQUARE}


@parametrize_viewport
@pytest.mark.parametrize(
    ("tools", "point"),
    [
        (["Add", "Exclude", "Add"], RED_SQUARE),
        (["Keep", "Exclude"], RED_SQUARE),
        (["Remove", "Keep"], NEAR_BLOCK),
    ],
    ids=["add-exclude-add", "keep-exclude", "remove-keep"],
)
def test_last_edit_applies_and_leaves_other_objects(loaded_page, tools, point):
    open_editor(loaded_page)
    expected = {NEAR_BLOCK, FAR_BLOCK}
    for tool in tools:
        apply_tool(loaded_page, tool, point)
        expected = expected | {point} if tool in ("Add", "Keep") else expected - {point}
        assert get_preview_foreground(loaded_page) == expected
    assert close_editor(loaded_page) == expected
    assert find_opaque_points(download_result(loaded_page)[1]) == expected


@parametrize_viewport
@pytest.mark.parametrize("tool", ["Add", "Exclude"])
def test_click_on_background_is_reported_in_editor(loaded_page, tool):
    picker = open_editor(loaded_page)
    image_box = loaded_page.locator("#layers").bounding_box()
    apply_tool(loaded_page, tool, WALL)
    alert = get_alert(loaded_page.get_by_role("dialog"))
    expect(alert).to_contain_text("No object was found there")
    expect(alert).to_be_in_viewport(ratio=1)
    expect(picker.locator(".point.unmatched")).to_be_visible()
    assert loaded_page.locator("#layers").bounding_box() == image_box
    assert get_preview_foreground(loaded_page) == {NEAR_BLOCK, FAR_BLOCK}
    apply_tool(loaded_page, "Exclude", FAR_BLOCK)
    assert get_preview_foreground(loaded_page) == {NEAR_BLOCK}
    expect(loaded_page.locator("#message p")).to_be_empty()


def test_add_on_selected_object_is_reported(loaded_page):
    open_editor(loaded_page)
    apply_tool(loaded_page, "Add", NEAR_BLOCK)
    expect(get_alert(loaded_page)).to_have_text("That object is already in the result.")


def test_file_notice_does_not_cover_editor(loaded_page):
    select_file(loaded_page, "photo", "b.png", IMAGE_PNG)
    expect(get_alert(loaded_page)).to_contain_text("was removed with the previous image")
    open_editor(loaded_page)
    expect(loaded_page.locator("#message p")).to_be_empty()


def test_scribble_without_effect_is_reported(loaded_page):
    picker = open_editor(loaded_page, "Scribble…")
    loaded_page.mouse.click(*to_screen_point(picker, *NEAR_BLOCK))
    expect(get_alert(loaded_page)).to_have_text("That region is already in the result.")
    select_tool(loaded_page, "Remove")
    loaded_page.mouse.click(*to_screen_point(picker, *WALL))
    expect(get_alert(loaded_page)).to_have_text("That region is not in the result.")


def test_edit_limit_is_reported_before_service_rejects_list(loaded_page):
    open_editor(loaded_page)
    loaded_page.evaluate(
        "async edits => (await import('./static/edits.js')).appendEdits(edits)",
        [{"action": "exclude", "point": [50, 8]}] * MAX_EDIT_COUNT,
    )
    apply_tool(loaded_page, "Exclude", NEAR_BLOCK)
    expect(get_alert(loaded_page)).to_contain_text(f"The limit is {MAX_EDIT_COUNT} edits")
    assert get_preview_foreground(loaded_page) == {NEAR_BLOCK}


def test_boxes_accumulate_and_exclude_removes_object(loaded_page):
    picker = open_editor(loaded_page)
    select_tool(loaded_page, "Select")
    drag_mouse(loaded_page, to_screen_point(picker, 26, 38), to_screen_point(picker, 45, 61))
    select_tool(loaded_page, "Add")
    drag_mouse(loaded_page, to_screen_point(picker, 0, 38), to_screen_point(picker, 17, 61))
    assert get_preview_foreground(loaded_page) == {NEAR_BLOCK, FAR_BLOCK}
    select_tool(loaded_page, "Exclude")
    loaded_page.mouse.click(*to_screen_point(picker, *NEAR_BLOCK))
    assert get_preview_foreground(loaded_page) == {FAR_BLOCK}
    loaded_page.mouse.click(*to_screen_point(picker, *FAR_BLOCK))
    message = loaded_page.get_by_role("dialog").locator("#message")
    expect(message).to_contain_text("The mask is empty")
    message.get_by_role("button", name="Undo").click()
    assert close_editor(loaded_page) == {FAR_BLOCK}


def test_all_objects_overlay_matches_api(page, client):
    get_button(page, "Try the sample").click()
    page.get_by_label("Model").select_option("cpfp-lite")
    page.get_by_role("radio", name="Overlay").check()
    get_slider(page, "Threshold").press("End")
    salient = download_result(page)[1]
    page.get_by_label("All objects").check()
    files = {"photo": DEMO_IMAGE.read_bytes(), "depth": (DEMO_DEPTH.name, DEMO_DEPTH.read_bytes())}
    fields = {"output": "overlay", "model": "cpfp-lite", "threshold": 0.95, "all_objects": True}
    all_objects = read_pixels(
        io.BytesIO(client.post("/v1/predict", files=files, data=fields).content)
    )
    assert np.array_equal(download_result(page)[1], all_objects)
    assert not np.array_equal(salient, all_objects)


def test_keyboard_places_point_or_box_at_crosshair(loaded_page):
    def select_with_keys(*keys):
        get_button(loaded_page, "Objects…").press("Enter")
        for key in ("Shift+Tab", "ArrowRight", "ArrowRight", "Tab"):  # from Add to Select
            loaded_page.keyboard.press(key)
        expect(loaded_page.locator("#editor .crosshair").first).to_be_visible()
        for key in (*keys, "Escape"):
            loaded_page.keyboard.press(key)
        expect(get_button(loaded_page, "Objects…")).to_be_focused()
        return get_cutout_foreground(loaded_page)

    right, up, down = ["ArrowRight"], ["ArrowUp"], ["ArrowDown"]  # 2 pixels each, from the centre
    assert select_with_keys(*right * 3, *down, "Space", *right * 12, *down * 10, "Enter") == {
        NEAR_BLOCK
    }
    assert select_with_keys(*right * 9, *up * 8, "Enter") == {FAR_BLOCK}
    assert select_with_keys(*down * 14) == select_with_keys("Enter") == {FAR_BLOCK}
    assert select_with_keys(*down * 14, "Space", "Enter") == {NEAR_BLOCK}
    expect(loaded_page.locator("#edit-summary")).to_have_text("Selected by point 50, 36")
    get_button(loaded_page, "Reset").press("Enter")
    assert get_cutout_foreground(loaded_page) == {NEAR_BLOCK, FAR_BLOCK}


def test_small_drag_or_double_click_is_single_click(loaded_page):
    picker = open_editor(loaded_page)
    select_tool(loaded_page, "Select")
    x, y = to_screen_point(picker, *NEAR_BLOCK)
    drag_mouse(loaded_page, (x, y), (x + 2, y + 2))
    expect(loaded_page.locator("#edit-summary")).to_have_text("Selected by point 50, 36")
    loaded_page.mouse.dblclick(*to_screen_point(picker, *FAR_BLOCK))
    assert close_editor(loaded_page) == {FAR_BLOCK}
    expect(get_button(loaded_page, "Fit")).to_be_disabled()
    get_button(loaded_page, "Undo").click()
    assert get_cutout_foreground(loaded_page) == {NEAR_BLOCK}


def test_click_on_background_reports_no_object_and_can_be_undone(loaded_page):
    get_control(loaded_page, "Ignore depth").check()
    wait_until_ready(loaded_page)
    loaded_page.mouse.click(*to_screen_point(loaded_page.locator("#scene .picker"), 44, 60))
    expect(get_alert(loaded_page)).to_contain_text("No object was found there")
    expect(loaded_page.get_by_role("status")).to_have_text("No object was found in a.png.")
    loaded_page.locator("#message").get_by_role("button", name="Undo").click()
    assert get_cutout_foreground(loaded_page) == {RED_SQUARE}


def test_latest_of_click_and_user_mask_wins(loaded_page):
    coarse_mask = np.zeros((48, 64), np.uint8)
    coarse_mask[SQUARE_ROI] = 255
    picker = loaded_page.locator("#scene .picker")
    loaded_page.mouse.click(*to_screen_point(picker, *NEAR_BLOCK))
    select_file(loaded_page, "mask", "custom.png", encode_image(coarse_mask))
    assert get_cutout_foreground(loaded_page) == {RED_SQUARE}
    loaded_page.mouse.click(*to_screen_point(picker, *FAR_BLOCK))
    assert get_cutout_foreground(loaded_page) == {FAR_BLOCK}
    expect(get_file_label(loaded_page, "mask")).not_to_have_text("custom.png")


@pytest.mark.parametrize(
    ("drag", "size"), [(drag_mouse, DESKTOP_VIEWPORT), (drag_touch, PHONE_VIEWPORT)]
)
def test_scribbles_apply_and_undo_without_upload(loaded_page, drag, size):
    loaded_page.set_viewport_size(size)
    statuses = []
    loaded_page.on(
        "response", listener := lambda r: "/page/" in r.url and statuses.append(r.status)
    )
    picker = open_editor(loaded_page, "Scribble…")
    drag(loaded_page, *make_line_through(picker, RED_SQUARE))
    assert get_preview_foreground(loaded_page) == {RED_SQUARE, NEAR_BLOCK, FAR_BLOCK}
    select_tool(loaded_page, "Remove")
    drag(loaded_page, *make_line_through(picker, NEAR_BLOCK))
    assert get_preview_foreground(loaded_page) == {RED_SQUARE, FAR_BLOCK}
    drag(loaded_page, *make_line_through(picker, RED_SQUARE))  # The later scribble wins.
    assert get_preview_foreground(loaded_page) == {FAR_BLOCK}
    loaded_page.keyboard.press("Control+z")
    assert (
        get_preview_foreground(loaded_page)
        == close_editor(loaded_page)
        == find_opaque_points(download_result(loaded_page)[1])
        == {RED_SQUARE, FAR_BLOCK}
    )
    loaded_page.remove_listener("response", listener)
    assert set(statuses) == {200}  # The page uploads its files only after a 410.


def test_keyboard_scribble_is_discarded_by_new_selection(loaded_page):
    picker = open_editor(loaded_page, "Scribble…")
    for key in ["ArrowLeft"] * 3 + ["Space", *["ArrowLeft", "ArrowUp"] * 4, "Enter"]:
        loaded_page.keyboard.press(key)
    assert get_preview_foreground(loaded_page) == {RED_SQUARE, NEAR_BLOCK, FAR_BLOCK}
    select_tool(loaded_page, "Select")
    loaded_page.mouse.click(*to_screen_point(picker, *NEAR_BLOCK))
    assert close_editor(loaded_page) == {NEAR_BLOCK}
