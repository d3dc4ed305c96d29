"""Undo, Redo, and the browser's Back and Reload."""

import pytest
from page_driver import (
    DEPTH_PNG,
    FAR_BLOCK,
    IMAGE_PNG,
    NEAR_BLOCK,
    apply_tool,
    close_editor,
    drag_mouse,
    get_button,
    get_control,
    get_cutout_foreground,
    get_editor_button,
    get_edits,
    get_preview_foreground,
    get_slider,
    list_loaded_files,
    open_editor,
    parametrize_viewport,
    select_file,
    wait_until_ready,
)
from playwright.sync_api import expect

pytestmark = [pytest.mark.browser, parametrize_viewport]


def test_undo_reverts_option_and_never_removes_file(page):
    select_file(page, "photo", "a.png", IMAGE_PNG)
    select_file(page, "depth", "d.png", DEPTH_PNG)
    wait_until_ready(page)
    checkbox = page.get_by_label("All objects")
    checkbox.check()
    get_button(page, "Undo").click()
    expect(checkbox).not_to_be_checked()
    expect(get_button(page, "Undo")).to_be_disabled()
    page.keyboard.press("Control+z")
    assert list_loaded_files(page) == ["a.png", "d.png"]
    get_button(page, "Redo").click()
    expect(checkbox).to_be_checked()


def test_slider_drag_is_one_undo_step(loaded_page):
    slider = get_slider(loaded_page, "Threshold")
    slider.hover()
    box = slider.bounding_box()
    positions = [(box["x"] + box["width"] * step / 10, box["y"] + 14) for step in range(5, 10)]
    drag_mouse(loaded_page, *positions)
    dragged_value = slider.input_value()
    slider.press("Home")
    for expected in (dragged_value, "0.5"):
        loaded_page.keyboard.press("Control+z")
        expect(slider).to_have_value(expected)


def test_editor_undoes_and_redoes_only_edits(loaded_page):
    get_control(loaded_page, "Crop to the object").check()
    select_file(loaded_page, "depth", "other.png", DEPTH_PNG)
    wait_until_ready(loaded_page)
    open_editor(loaded_page)
    apply_tool(loaded_page, "Exclude", FAR_BLOCK)
    apply_tool(loaded_page, "Select", FAR_BLOCK)
    get_editor_button(loaded_page, "Undo").click()
    assert get_preview_foreground(loaded_page) == {NEAR_BLOCK}
    for _ in range(3):
        loaded_page.keyboard.press("Control+z")
    assert get_preview_foreground(loaded_page) == {NEAR_BLOCK, FAR_BLOCK}
    assert list_loaded_files(loaded_page) == ["a.png", "other.png"]
    get_editor_button(loaded_page, "Redo").click()
    assert get_preview_foreground(loaded_page) == {NEAR_BLOCK}
    loaded_page.keyboard.press("Control+Shift+z")
    assert get_preview_foreground(loaded_page) == {FAR_BLOCK}
    loaded_page.keyboard.press("Control+z")
    apply_tool(loaded_page, "Add", FAR_BLOCK)
    expect(get_editor_button(loaded_page, "Redo")).to_be_disabled()


def test_undo_after_clear_restores_files_edits_and_options(loaded_page):
    get_slider(loaded_page, "Threshold").fill("0.3")
    open_editor(loaded_page)
    apply_tool(loaded_page, "Exclude", NEAR_BLOCK)
    close_editor(loaded_page)
    get_button(loaded_page, "Clear").click()
    assert list_loaded_files(loaded_page) == []
    get_button(loaded_page, "Undo").click()
    assert get_cutout_foreground(loaded_page) == {FAR_BLOCK}
    expect(get_slider(loaded_page, "Threshold")).to_have_value("0.3")


def test_back_closes_editor_and_reload_with_edits_asks(loaded_page):
    dialog, dialog_types = loaded_page.get_by_role("dialog"), []
    loaded_page.on("dialog", listener := lambda d: (dialog_types.append(d.type), d.dismiss()))
    open_editor(loaded_page)
    close_editor(loaded_page)  # This must not leave a history entry that Back would stop at.
    loaded_page.wait_for_function("() => history.state === null")
    open_editor(loaded_page)
    apply_tool(loaded_page, "Exclude", NEAR_BLOCK)
    loaded_page.go_back()
    expect(dialog).to_be_hidden()
    assert (get_cutout_foreground(loaded_page), dialog_types) == ({FAR_BLOCK}, [])

    with loaded_page.expect_event("dialog"):
        loaded_page.evaluate("setTimeout(() => location.reload())")
    assert (len(get_edits(loaded_page)), dialog_types) == (1, ["beforeunload"])
    get_button(loaded_page, "Reset").click()
    loaded_page.reload()
    assert (list_loaded_files(loaded_page), dialog_types) == ([], ["beforeunload"])
    loaded_page.remove_listener("dialog", listener)
