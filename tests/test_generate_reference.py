"""Tests of scripts/generate_reference.py."""

import re
import runpy
import sys
from importlib import import_module
from pathlib import Path

import pytest
import typer

from depthsal.cli.main import app

pytestmark = pytest.mark.integration

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "generate_reference.py"))


def split_sections(page, level):
    """Return the text under each code heading of `level` in `page`, by the heading's name."""
    return dict(re.findall(rf"^#{{{level}}} `(\w+)`\n(.*?)(?=^#|\Z)", page, re.M | re.S))


def test_commands_page_lists_every_flag_under_its_command():
    sections = split_sections(SCRIPT["generate_commands_page"](), 2)
    for name, command in typer.main.get_command(app).commands.items():
        flags = {p.opts[0] for p in command.params if p.param_type_name == "option"}
        assert flags <= set(re.findall(r"--[\w-]+", sections[name]))


def test_api_page_describes_every_public_name():
    sections = split_sections(SCRIPT["generate_api_page"](), 3)
    packages = map(import_module, SCRIPT["PUBLIC_PACKAGES"].values())
    assert list(sections) == [name for package in packages for name in package.__all__]
    assert [name for name, text in sections.items() if ". " not in text.replace("\n", " ")] == []
    assert "- `scaled(scale_x, scale_y)`: " in sections["Intrinsics"]  # a method
    assert "- `dpi`: " in sections["Scene"]  # an attribute
    assert "- `aligned`: " in sections["Scene"]  # a property
    assert "with_segmentation" not in sections["Result"]  # an internal member


def test_format_docstring_unwraps_lines_keeps_lists_and_drops_doctests():
    docstring = """One
sentence.

Args:
    a: First
        line.
    b: Second.

Raises:
    UsageError: Third.

>>> 1
1"""
    expected = "One sentence.\n- `a`: First line.\n- `b`: Second.\n- Raises `UsageError`: Third."
    assert SCRIPT["format_docstring"](docstring) == expected


def test_check_rejects_outdated_page_without_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script", "--directory", str(tmp_path)])
    SCRIPT["main"]()
    sys.argv.append("--check")
    SCRIPT["main"]()
    (tmp_path / "api.md").write_text("outdated")
    with pytest.raises(SystemExit, match=r"api\.md is out of date"):
        SCRIPT["main"]()
    assert (tmp_path / "api.md").read_text() == "outdated"
