import base64
import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from result_builders import read_pixels
from synthetic_frames import RED, make_frame, make_wall
from toy_inputs import make_depth, save_array, save_pair

from depthsal.batch import contact_sheet

MARKUP_NAME = "&lt; 猫 'é'.png"


class SheetParser(HTMLParser):
    """Collects the thumbnails of the page at `path`, and each one's name and status."""

    def __init__(self, path):
        super().__init__()
        self.thumbnails, self.captions = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        if tag == "img":
            content = base64.b64decode(dict(attributes)["src"].partition(",")[2])
            self.thumbnails.append(read_pixels(io.BytesIO(content)))
            self.captions.append([])

    def handle_data(self, text):
        if self.captions and text.strip():
            self.captions[-1].append(text)


@pytest.fixture
def images(predict):
    """Write a clear object, one beside an ambiguous region, and an image without an object."""
    save_array(f"in/{MARKUP_NAME}", make_frame((40, 30, RED, 40)))
    save_array("in/empty.png", make_wall())
    save_pair("in/ambiguous.png", "in/ambiguous_depth.png")
    depth = make_depth()
    depth[4:24, 4:60] = np.linspace(900, 2000, 56)
    save_array("in/ambiguous_depth.png", depth)


def test_sheet_ranks_new_and_up_to_date_results(predict, images):
    predict("in -o out --output cutout --output objects")
    Path("in/corrupt.png").write_text("corrupt")
    save_array("in/new.png", make_frame((10, 10, RED, 40)))
    arguments = "in -o out --output cutout --output objects --contact-sheet sheet.html"
    assert "1 done, 3 up to date, 1 failed" in predict(arguments)[1]
    sheet = SheetParser("sheet.html")
    assert sheet.captions[:2] == [["corrupt.png", "failed"], ["empty.png", "nothing found"]]
    assert {name for name, _ in sheet.captions[2:]} == {"ambiguous.png", MARKUP_NAME, "new.png"}
    paths = (Path("out/objects", name).with_suffix(".json") for name, _ in sheet.captions[2:])
    expected = [json.loads(path.read_text())["confidence"] for path in paths]
    actual = [float(status.removeprefix("confidence ")) for _, status in sheet.captions[2:]]
    assert actual == pytest.approx(expected, abs=0.001)
    assert expected == sorted(expected) and expected[0] < expected[-1]
    thumbnail = sheet.thumbnails[[name for name, _ in sheet.captions].index(MARKUP_NAME)]
    np.testing.assert_allclose(thumbnail[80, [90, 192 + 90]], [RED, RED], atol=15)
    assert thumbnail[20, 192 + 20].min() > 180 > thumbnail[20, 20].min()


@pytest.mark.parametrize("arguments", ["--crop", "--output labels", "--output coco --output mask"])
def test_sheet_in_output_directory_is_replaced_and_not_stale(predict, images, arguments):
    for _ in range(2):
        status, console_output = predict(f"in -o out {arguments} --contact-sheet out/sheet.html")
        assert status == 0 and "before this run" not in console_output
    assert len(SheetParser("out/sheet.html").captions) == 3


def test_image_sheet_is_limited_to_least_confident(predict, images, monkeypatch):
    assert predict("in -o out --contact-sheet all.jpg")[0] == 0
    monkeypatch.setattr(contact_sheet, "MAX_IMAGE_TILES", 2)
    assert re.search(r"2 of 3 .*\.html", predict("in -o out --contact-sheet two.png")[1])
    with Image.open("all.jpg") as complete, Image.open("two.png") as limited:
        assert complete.width / limited.width == pytest.approx(3 / 2, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("sheet.pdf", "must end in .html"),
        ("mine.html", "depthsal did not write it"),
        ("in/empty.png --overwrite", "would overwrite the input"),
        ("in/sheet.png", "contains the inputs"),
        ("out/empty.png", "path of a result"),
        ("sheet.html --output objects", "--output overlay"),
    ],
)
def test_invalid_sheet_is_rejected_before_run(predict, images, arguments, expected_message):
    Path("mine.html").write_text("user content")
    status, console_output = predict(f"in -o out --contact-sheet {arguments}")
    assert status == 2 and expected_message in console_output
    assert not Path("out").exists()
