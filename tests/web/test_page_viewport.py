"""The editor's viewport: zoom, pan, the brush outline, and the image coordinates of edits."""

import numpy as np
import pytest
from file_builders import encode_image, make_rgb
from page_driver import (
    drag_mouse,
    drag_touch,
    drag_touch_points,
    get_editor_button,
    get_edits,
    open_editor,
    parametrize_viewport,
    select_file,
    select_tool,
    wait_until_idle,
    wait_until_ready,
)
from playwright.sync_api import expect

pytestmark = [pytest.mark.browser, parametrize_viewport]

WIDTH, HEIGHT = 1000, 1600
PORTRAIT_PNG = encode_image(make_rgb()[:40, :40].repeat(HEIGHT // 40, 0).repeat(WIDTH // 40, 1))


@pytest.fixture
def editor_page(page):
    """The page with a portrait-format image in the editor, and the tool Keep."""
    select_file(page, "photo", "portrait.png", PORTRAIT_PNG)
    wait_until_ready(page)
    open_editor(page, "Scribble…")
    return page


def get_scale(page):
    """Return the screen pixels per image pixel."""
    return page.locator("#layers").bounding_box()["height"] / HEIGHT


def locate_pixel(page, x, y):
    """Return the screen position of the image pixel (`x`, `y`)."""
    box = page.locator("#layers").bounding_box()
    return np.array([box["x"], box["y"]]) + np.array([x + 0.5, y + 0.5]) * get_scale(page)


def test_wheel_zooms_at_pointer_and_scribble_matches_brush_outline(editor_page):
    position, fit_scale = locate_pixel(editor_page, 500, 700), get_scale(editor_page)
    editor_page.mouse.move(*position)
    for _ in range(2):
        editor_page.mouse.wheel(0, -200)
    editor_page.evaluate("new Promise(requestAnimationFrame)")
    assert get_scale(editor_page) == pytest.approx(4 * fit_scale, rel=0.01)
    assert locate_pixel(editor_page, 500, 700) == pytest.approx(position, abs=3)
    expect(editor_page.locator("#full-image")).to_be_visible()

    editor_page.mouse.click(*(position := locate_pixel(editor_page, 520, 650)))
    (edit,) = get_edits(editor_page)
    assert np.array(edit["stroke"]) == pytest.approx(np.array([[520, 650]]), abs=1)
    outline = editor_page.evaluate(
        "document.querySelector('#editor .brush-outline').getBoundingClientRect().toJSON()"
    )
    diameter = 2 * edit["radius"] * get_scale(editor_page)
    assert [outline["width"], 24] == pytest.approx([diameter, diameter], abs=2)
    assert np.add([outline["x"], outline["y"]], diameter / 2) == pytest.approx(position, abs=2)
    wait_until_idle(editor_page)
    assert get_scale(editor_page) == pytest.approx(4 * fit_scale, rel=0.01)


def test_pinch_buttons_and_keys_zoom_and_pan_without_edit(editor_page):
    (x, y), fit_scale = locate_pixel(editor_page, 500, 800), get_scale(editor_page)
    paths = [[(x + sign * distance, y) for distance in (20, 50, 100)] for sign in (-1, 1)]
    drag_touch_points(editor_page, *paths)
    assert get_scale(editor_page) == pytest.approx(5 * fit_scale, rel=0.01)

    get_editor_button(editor_page, "Actual size").click()
    editor_page.keyboard.press("+")
    assert get_scale(editor_page) == 2
    before = locate_pixel(editor_page, 500, 800)
    drag_mouse(editor_page, (x, y), (x + 30, y), button="right")
    select_tool(editor_page, "Pan")
    drag_touch(editor_page, (x, y), (x, y + 40))
    editor_page.locator("#editor .picker").press("ArrowRight")
    assert locate_pixel(editor_page, 500, 800) - before == pytest.approx([30 - 60, 40], abs=1)
    editor_page.keyboard.press("0")
    assert (get_scale(editor_page), get_edits(editor_page)) == (fit_scale, [])


def test_zoomed_viewport_follows_keyboard_cursor(editor_page):
    get_editor_button(editor_page, "Actual size").click()
    picker = editor_page.locator("#editor .picker")
    for _ in range(30):
        picker.press("ArrowDown")
    expect(picker.locator(".brush-outline").last).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("drag", [drag_mouse, drag_touch])
def test_narrow_drag_is_box(editor_page, drag):
    select_tool(editor_page, "Add")
    start, scale = locate_pixel(editor_page, 400, 600), get_scale(editor_page)
    for extent in ((3, 60), (9, 9)):
        drag(editor_page, start, start + extent)
        expected = [400, 600, *np.add([401, 601], np.divide(extent, scale))]
        assert get_edits(editor_page)[-1]["box"] == pytest.approx(expected, abs=3)


def test_margin_is_not_painted(loaded_page):
    picker = open_editor(loaded_page, "Scribble…")
    image, viewport = loaded_page.locator("#layers").bounding_box(), picker.bounding_box()
    corner, scale = np.array([image["x"], image["y"]]), image["width"] / 64
    has_left_margin = image["x"] > viewport["x"] + 30
    outward, along_border = np.array([[-1, 0], [0, 1]] if has_left_margin else [[0, -1], [1, 0]])
    first, second = (corner + along_border * scale * distance for distance in (10.5, 30.5))
    for tool in ("Add", "Exclude", "Select", "Remove", "Keep"):
        select_tool(loaded_page, tool)
        loaded_page.mouse.click(*(first + 4 * outward))
        drag_mouse(loaded_page, first + 25 * outward, second + 20 * outward)
    assert get_edits(loaded_page) == []

    inward = -outward * scale * 5.5
    outside = (first + 20 * outward, second + 20 * outward)
    drag_mouse(loaded_page, first + inward, *outside, second + inward)
    expected = [[(10, 5), (10, 0)], [(30, 0), (30, 5)]]
    assert [edit["stroke"] for edit in get_edits(loaded_page)] == [
        [(along_border * distance - outward * depth).tolist() for distance, depth in stroke]
        for stroke in expected
    ]
    get_editor_button(loaded_page, "Undo").click()
    assert get_edits(loaded_page) == []
