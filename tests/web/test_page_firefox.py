"""The page's main flow in Firefox."""

import shutil

import pytest
from firefox_driver import launch_firefox
from page_driver import (
    DEPTH_PNG,
    DESKTOP_VIEWPORT,
    FAR_BLOCK,
    IMAGE_PNG,
    NEAR_BLOCK,
    RED_SQUARE,
    find_opaque_points,
)
from result_builders import read_pixels

pytestmark = pytest.mark.browser


@pytest.fixture
def firefox(tmp_path_factory, tmp_path, base_url):
    """A tab with the page, which downloads to `tmp_path`. A script error fails the test."""
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("neither firefox-esr nor firefox is on the PATH")
    with launch_firefox(executable, tmp_path_factory.mktemp("profile")) as tab:
        behaviour = {"type": "allowed", "destinationFolder": str(tmp_path)}
        tab.send_command("browser.setDownloadBehavior", downloadBehavior=behaviour)
        tab.send_command(
            "session.subscribe", events=["log.entryAdded", "browsingContext.downloadEnd"]
        )
        tab.send_to_tab("browsingContext.setViewport", viewport=DESKTOP_VIEWPORT)
        tab.send_to_tab("browsingContext.navigate", url=base_url, wait="complete")
        yield tab
        assert not [event for event in tab.events if event["params"].get("level") == "error"]


def test_load_edit_zoom_undo_back_and_download(firefox, tmp_path):
    def wait_for_text(element_id, text):
        firefox.wait_until(f"document.getElementById('{element_id}').textContent.match({text!r})")

    def locate_pixel(row, column):
        return firefox.locate_point("#layers", (column + 0.5) / 64, (row + 0.5) / 48)

    def apply_tool(tool, *points):
        firefox.click_element(f"[name=tool][value={tool}]")
        firefox.drag_mouse(*(locate_pixel(*point) for point in points))
        wait_for_text("status", "The preview .* is ready")

    for modality, content in (("depth", DEPTH_PNG), ("photo", IMAGE_PNG)):
        (path := tmp_path / f"{modality}.png").write_bytes(content)
        firefox.select_file(f"#{modality}", path)
    wait_for_text("status", "is ready")
    firefox.click_element("#open-select")
    apply_tool("exclude", (24, 4))
    wait_for_text("message", "No object was found there")
    apply_tool("exclude", FAR_BLOCK)

    scroll = {"type": "scroll", "deltaX": 0, "deltaY": -100, **locate_pixel(*RED_SQUARE)}
    firefox.perform_actions("wheel", scroll)
    firefox.wait_until("document.querySelector('#editor .zoomed')")
    apply_tool("keep", (16, 18), RED_SQUARE, (24, 26))
    apply_tool("exclude", NEAR_BLOCK)
    for button in ("undo", "undo", "redo"):
        firefox.click_element(f"#editor .{button}")
    firefox.send_to_tab("browsingContext.traverseHistory", delta=-1)
    wait_for_text("status", "The cut-out .* is ready")

    firefox.click_element("#with_depth button")
    download = firefox.wait_for_event("browsingContext.downloadEnd")
    assert download["filepath"] == str(tmp_path / "photo-cutout.png")
    assert find_opaque_points(read_pixels(download["filepath"])) == {RED_SQUARE, NEAR_BLOCK}
