"""Drive the web page in Chromium. The toy model segments near pixels, or red ones without depth."""

import base64
import io
from contextlib import contextmanager

import numpy as np
import pytest
from file_builders import encode_image, make_rgb
from playwright.sync_api import expect
from result_builders import read_pixels

# Probe points, as (row, column) in the 64×48 test scene.
RED_SQUARE = (20, 22)
NEAR_BLOCK = (36, 50)
FAR_BLOCK = (8, 50)
WALL = (42, 4)
PROBE_POINTS = (RED_SQUARE, NEAR_BLOCK, FAR_BLOCK, WALL)

PHONE_VIEWPORT = {"width": 360, "height": 740}
DESKTOP_VIEWPORT = {"width": 1280, "height": 720}
PAGE_ROUTES = "**/page/**"

parametrize_viewport = pytest.mark.parametrize(
    "viewport", [DESKTOP_VIEWPORT, {"width": 390, "height": 780}], ids=["1280px", "390px"]
)


def make_two_block_depth():
    """Return uint16 depth with blocks at 800 and 1200 mm, in front of a wall at 3000 mm."""
    values = np.full((48, 64), 3000, np.uint16)
    values[28:44, 40:60], values[2:16, 40:60] = 800, 1200
    return values


IMAGE_PNG = encode_image(make_rgb())
DEPTH_PNG = encode_image(make_two_block_depth())


def select_file(page, modality, name, content):
    page.set_input_files(f"#{modality}", {"name": name, "mimeType": "image/png", "buffer": content})


def drop_files(page, files, target_selector="h1"):
    page.locator(target_selector).evaluate(
        """(target, files) => {
            const dataTransfer = new DataTransfer();
            for (const [name, bytes] of files)
                dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }""",
        [[name, list(content)] for name, content in files.items()],
    )


def get_control(page, label):
    return page.get_by_label(label, exact=True)


def get_slider(page, name):
    return page.get_by_role("slider", name=name)


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def get_file_label(page, modality):
    return page.locator(f"[data-modality={modality}] .name")


def list_loaded_files(page):
    """Return the names of the loaded files, once the page is idle."""
    wait_until_idle(page)
    return page.locator(".file.loaded .name").all_text_contents()


def get_alert(page):
    return page.get_by_role("alert")


def wait_until_ready(page):
    expect(page.locator("#status")).to_contain_text("is ready")


def read_displayed_image(page, selector="#with_depth img"):
    """Return the RGBA pixels of the image element `selector`, at its natural size."""
    url = page.locator(selector).evaluate(
        """async image => {
            await image.decode();
            const canvas = document.createElement("canvas");
            [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
            canvas.getContext("2d").drawImage(image, 0, 0);
            return canvas.toDataURL();
        }"""
    )
    return read_pixels(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def get_cutout_foreground(page, view="with_depth"):
    """Wait for the cut-out of `view`, and return the probe points in its foreground."""
    wait_until_ready(page)
    return find_opaque_points(read_displayed_image(page, f"#{view} img"))


def find_opaque_points(rgba):
    return {point for point in PROBE_POINTS if rgba[point][3] > 127}


def download_result(page, name="Download"):
    expect(get_button(page, name)).to_be_enabled()
    with page.expect_download() as download_info:
        get_button(page, name).press("Enter")
    return download_info.value.suggested_filename, read_pixels(download_info.value.path())


@contextmanager
def hold_requests(page):
    """Hold the page's requests until the block exits. Yield a function that waits for one."""
    held_routes = []
    page.route(PAGE_ROUTES, lambda route: held_routes.append(route))

    def wait_for_request():
        while not held_routes:
            page.evaluate("new Promise(requestAnimationFrame)")

    yield wait_for_request
    page.unroute(PAGE_ROUTES)  # This releases the held requests.


def to_screen_point(picker, row, column):
    """Return the viewport (x, y) of a pixel of the 64×48 image that `picker` displays."""
    picker.scroll_into_view_if_needed()
    box = picker.bounding_box()
    scale = min(box["width"] / 64, box["height"] / 48)
    return (
        box["x"] + box["width"] / 2 + (column + 0.5 - 32) * scale,
        box["y"] + box["height"] / 2 + (row + 0.5 - 24) * scale,
    )


def wait_until_idle(page):
    expect(page.locator("#editor")).to_have_attribute("aria-busy", "false")  # even while closed


def open_editor(page, name="Objects…"):
    """Open the editor with the button `name`, wait for the preview, and return its picker."""
    get_button(page, name).click()
    wait_until_idle(page)
    return page.get_by_role("dialog").get_by_role("application")


def close_editor(page):
    """Close the editor, and return the probe points in the cut-out's foreground."""
    get_button(page, "Done").click()
    return get_cutout_foreground(page)


def get_editor_button(page, name):
    return get_button(page.locator("#editor-actions, #editor-view"), name)


def select_tool(page, tool):
    page.get_by_role("radio", name=tool, exact=True).check()


def get_preview_foreground(page):
    """Return the probe points that the editor's preview does not darken."""
    wait_until_idle(page)
    opacity = read_displayed_image(page, "#preview")[..., 3]
    return {point for point in PROBE_POINTS if opacity[point] < 60}


def get_edits(page):
    """Return the list that the page sends as the field `edits`."""
    return page.evaluate("import('./static/state.js').then(({ state }) => state.edits)")


def make_line_through(picker, point):
    """Return the screen positions of a short diagonal line through the probe `point`."""
    return [to_screen_point(picker, point[0] + step, point[1] + step) for step in (-4, 0, 4)]


def apply_tool(page, tool, point):
    """Click the probe `point` with `tool` in the open editor, or scribble through it."""
    select_tool(page, tool)
    picker = page.locator("#editor .picker")
    if tool in ("Keep", "Remove"):
        drag_mouse(page, *make_line_through(picker, point))
    else:
        page.mouse.click(*to_screen_point(picker, *point))


def drag_mouse(page, *positions, button="left"):
    page.mouse.move(*positions[0])
    page.mouse.down(button=button)
    for position in positions[1:]:
        page.mouse.move(*position)
    page.mouse.up(button=button)


def drag_touch(page, *positions):
    """Drag one touch point through `positions`."""
    drag_touch_points(page, positions)


def drag_touch_points(page, *paths):
    """Drag one touch point along each of the equally long `paths`, simultaneously."""
    devtools = page.context.new_cdp_session(page)
    for index, positions in enumerate([*zip(*paths, strict=True), ()]):
        step = "touchEnd" if not positions else "touchMove" if index else "touchStart"
        points = [{"x": x, "y": y} for x, y in positions]
        devtools.send("Input.dispatchTouchEvent", {"type": step, "touchPoints": points})
    devtools.detach()
