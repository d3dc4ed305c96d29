import re
import shutil
import subprocess
import sys
from itertools import islice

import httpx2
import onnx
import pytest
from page_driver import DEPTH_PNG, IMAGE_PNG, PHONE_VIEWPORT, drop_files, wait_until_ready
from playwright.sync_api import expect, sync_playwright
from result_builders import write_model


@pytest.fixture(scope="session")
def server_directory(tmp_path_factory):
    """The service's working directory, which is also its temporary directory."""
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """A model that segments near pixels, or red ones without depth."""
    return write_model(tmp_path_factory.mktemp("models") / "toy.onnx")


@pytest.fixture(scope="session")
def identity_refiner(toy_model):
    """A refiner that returns the coarse mask unchanged."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        identity (float[N,3,64,64] rgb, float[N,2,64,64] depth, float[N,1,64,64] coarse)
            => (float[N,1,64,64] alpha) { alpha = Identity(coarse) }""")
    model.metadata_props.extend(onnx.load(toy_model).metadata_props)
    onnx.save(model, toy_model.with_name("refiner.onnx"))
    return toy_model.with_name("refiner.onnx")


@pytest.fixture(scope="session")
def base_url(server_directory, toy_model, identity_refiner):
    """The URL of a `depthsal serve` subprocess, on its default host (loopback) and a free port."""
    options = f"--port 0 --model {toy_model} --model cpfp-lite --max-megabytes 3 --max-megapixels 2"
    options += f" --refiner {identity_refiner} --jobs 2 --queue 16"
    command = [sys.executable, "-c", "from depthsal.cli.main import main; main()", "serve"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(server_directory))
        server = subprocess.Popen(
            [*command, *options.split()], cwd=server_directory, stderr=subprocess.PIPE, text=True
        )
    try:
        url_matches = (re.search(r"http://\S+", line) for line in islice(server.stderr, 50))
        yield next(filter(None, url_matches))[0]
    finally:
        server.terminate()
        stderr = server.communicate(timeout=60)[1]
    assert "Traceback" not in stderr, stderr


@pytest.fixture
def client(base_url):
    with httpx2.Client(base_url=base_url, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(reduced_motion="reduce", has_touch=True)


@pytest.fixture
def viewport():
    return PHONE_VIEWPORT


@pytest.fixture
def page(tab, base_url, viewport):
    """A freshly loaded page. A script error or a Content Security Policy violation fails a test."""
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: (
            "Content Security" in message.text and errors.append(message.text)
        ),
    }
    for event in listeners.items():
        tab.on(*event)
    tab.set_viewport_size(viewport)
    tab.goto(base_url)
    yield tab
    tab.unroute_all()
    for event in listeners.items():
        tab.remove_listener(*event)
    assert not errors


@pytest.fixture
def loaded_page(page):
    """The page once it displays the cut-out of an image with depth."""
    drop_files(page, {"a_depth.png": DEPTH_PNG, "a.png": IMAGE_PNG})
    wait_until_ready(page)
    return page
