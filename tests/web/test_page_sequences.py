"""After any sequence of actions, a download equals the API's response for the displayed state."""

import random
import re

import numpy as np
import pytest
from file_builders import encode_image, make_rgb, make_room
from page_driver import (
    drop_files,
    get_button,
    get_control,
    get_slider,
    make_two_block_depth,
    select_file,
    to_screen_point,
    wait_until_idle,
)
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

IMAGES = {
    f"{name}.png": encode_image(np.roll(make_rgb(), shift, 0)) for shift, name in enumerate("abc")
}
DEPTHS = {
    name: encode_image(np.roll(make_two_block_depth(), shift, 1))
    for shift, name in enumerate(["a_depth.png", "b_depth.png", "scan.png"])
}
MASKS = {"my_mask.png": encode_image(np.tri(48, 64, dtype=np.uint8) * 255)}
VALID_FILES = {"photo": IMAGES, "depth": DEPTHS, "mask": MASKS}
INVALID_FILES = {
    "photo": {"truncated.jpg": encode_image(make_room()[0], "JPEG")[:2000]},
    "depth": {"wide_depth.png": encode_image(make_two_block_depth()[:20])},
    "mask": {},
}
FILES = {
    name: file
    for group in (*VALID_FILES.values(), *INVALID_FILES.values())
    for name, file in group.items()
}

CLICK_DOWNLOAD_SCRIPT = """() => {
    const button = document.querySelector("#with_depth button");
    if (button.disabled || button.textContent !== "Download") return null;
    button.click();
    return button.textContent;
}"""


class FileStateModel:
    """A reference model of the page's loaded files and undo stack, as the manual specifies them."""

    def __init__(self):
        self.history = [{}]

    @property
    def files(self):
        return self.history[-1]

    def load_files(self, new_files):
        retained = self.files
        if "photo" in new_files and "photo" in retained:
            depth_matches = retained.get("depth") == f"{new_files['photo'][0]}_depth.png"
            retained = (
                {"depth": retained["depth"]}
                if depth_matches and new_files["photo"] != retained["photo"]
                else {}
            )
        self.history.append(retained | new_files)

    def change_option(self):
        self.history.append(self.files)

    def remove_file(self, modality):
        self.history.append(
            {key: name for key, name in self.files.items() if modality not in (key, "photo")}
        )


def read_page(page):
    """Return the file names and the API fields that the page's controls display."""
    files, fields, edit_summary = page.evaluate(
        """() => [
            [...document.querySelectorAll(".file.loaded")].map(box =>
                [box.dataset.modality, box.querySelector(".name").textContent]),
            [...new FormData(document.querySelector("#workspace"))],
            document.querySelector("#edit-summary").textContent,
        ]"""
    )
    fields = {name: value for name, value in fields if name in ("output", "threshold", "crop")}
    if point := re.fullmatch("Selected by point (.*)", edit_summary):
        fields["point"] = point[1]
    return dict(files), fields


@pytest.mark.parametrize("seed", range(3))
def test_random_actions_download_api_response_for_displayed_state(page, client, seed):
    rng, model, held_routes, saved, expected = random.Random(seed), FileStateModel(), [], [], []
    page.on("download", listener := lambda event: saved.append(event))
    is_holding, deferred_count = False, 0
    page.route(
        "**/page/result/*",
        lambda route: held_routes.append(route) if is_holding else route.continue_(),
    )

    def release_requests():
        nonlocal is_holding
        is_holding = False
        while held_routes:
            held_routes.pop().continue_()

    def set_option(set_control, *arguments):
        previous_fields = read_page(page)[1]
        set_control(*arguments)
        if read_page(page)[1] != previous_fields:
            model.change_option()

    def sample_file_name(modality):
        return rng.choice([*VALID_FILES[modality]] * 4 + [*INVALID_FILES[modality]])

    for _ in range(50):
        action = rng.choice(
            ["drop", "drop", "box", "text", "remove", "undo", "click", "option", "option", "hold"]
            + ["download"] * 5
        )
        if action == "drop" or "photo" not in model.files:
            modalities = rng.choice([["photo"], ["depth"], ["photo", "depth"], ["depth", "photo"]])
            model.load_files(
                new_files := {modality: sample_file_name(modality) for modality in modalities}
            )
            drop_files(page, {name: FILES[name] for name in new_files.values()})
        elif action == "box":
            modality = rng.choice([*VALID_FILES])
            model.load_files({modality: (name := sample_file_name(modality))})
            select_file(page, modality, name, FILES[name])
        elif action == "text":
            drop_files(page, {"notes.txt": b"milk, eggs"})
        elif action == "remove":
            model.remove_file(modality := rng.choice([*model.files]))
            page.click(f"[data-modality={modality}] .remove")
        elif action == "undo" and page.is_enabled("header .undo"):
            model.history.pop()
            assert "photo" in model.files
            page.click("header .undo")
        elif action == "click" and not is_holding:
            wait_until_idle(page)
            x, y = rng.choice([(50, 8), (50, 36), (22, 20)])
            if get_button(page, "Objects…").is_enabled():
                if read_page(page)[1].get("point") != f"{x}, {y}":
                    model.remove_file("mask")
                page.mouse.click(*to_screen_point(page.locator("#scene .picker"), y, x))
        elif action == "option":
            name = rng.choice(["Cut-out", "Blur", "Mask", "Map"])
            set_option(page.get_by_role("radio", name=name).check)
            if name == "Cut-out":
                set_option(get_control(page, "Crop to the object").set_checked, rng.random() < 0.5)
            if get_slider(page, "Threshold").is_enabled():
                set_option(get_slider(page, "Threshold").fill, rng.choice(["0.3", "0.5", "0.9"]))
        elif action == "hold":
            release_requests() if is_holding else (is_holding := True)
        elif action == "download":
            files, fields = read_page(page)
            uploads = {modality: (name, FILES[name]) for modality, name in files.items()}
            response = client.post("/v1/predict", files=uploads, data=fields)
            if button_label := page.evaluate(CLICK_DOWNLOAD_SCRIPT):
                deferred_count += button_label == "Preparing…"
                if response.is_success and (
                    response.headers["Depthsal-Found"] == "true" or fields["output"] == "map"
                ):
                    expected.append(
                        (f"{files['photo'][0]}-{fields['output']}.png", response.content)
                    )
        expect(page.locator("#files")).to_have_attribute("aria-busy", "false")
        assert read_page(page)[0] == model.files
    release_requests()
    wait_until_idle(page)
    for _ in expected[len(saved) :]:
        page.wait_for_event("download")
    page.remove_listener("download", listener)
    assert len(expected) > 4 and deferred_count
    assert sorted(
        (download.suggested_filename, download.path().read_bytes()) for download in saved
    ) == sorted(expected)
