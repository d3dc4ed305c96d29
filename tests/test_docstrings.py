"""Run the doctests in the source's docstrings."""

import doctest
import shutil
from importlib import import_module
from pathlib import Path

import pytest

import depthsal
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE
from depthsal.speed import load_demo_frame

PACKAGE_DIRECTORY = Path(depthsal.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.fixture(scope="module")
def doctest_globals():
    """Return the names that doctests may use without defining them: a frame and a result."""
    rgb, millimetres = load_demo_frame()
    result = depthsal.predict(DEMO_IMAGE, DEMO_DEPTH, model="fast")
    return {"rgb": rgb, "millimetres": millimetres, "result": result}


@pytest.mark.parametrize("module", MODULES)
def test_doctests_pass(module, doctest_globals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DEMO_IMAGE, "photo.jpg")
    shutil.copy(DEMO_DEPTH, "depth.png")
    failed, attempted = doctest.testmod(import_module(module), extraglobs=doctest_globals)
    assert attempted and not failed
