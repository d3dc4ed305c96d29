import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from depthsal.cli.main import main

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")

# In seconds. huggingface_hub reads it on import, and a very large inherited value overflows.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "60"

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core. PyTorch's intra-op threads would busy-wait on the other workers'.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

PYTORCH_TEST_DIRECTORIES = {Path(__file__).parent / name for name in ("networks", "training")}
"""Directories that `--quick` does not collect, because their modules import PyTorch."""


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="skip the browser, integration and PyTorch tests"
    )


def pytest_configure(config):
    if config.getoption("--quick"):
        expression = config.option.markexpr
        quick_expression = "not browser and not integration"
        config.option.markexpr = (
            f"({expression}) and {quick_expression}" if expression else quick_expression
        )


def pytest_ignore_collect(collection_path, config):
    is_ignored = config.getoption("--quick") and collection_path in PYTORCH_TEST_DIRECTORIES
    return True if is_ignored else None  # False would override pytest's own ignore rules


@pytest.fixture(scope="session", autouse=True)
def isolated_cache_directory(tmp_path_factory):
    """Keep the tests, and their subprocesses, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEPTHSAL_CACHE", str(tmp_path_factory.mktemp("depthsal-cache")))
        yield


@pytest.fixture(scope="session")
def reference_data():
    """Return the directory of reference files, which may not be distributed with the project."""
    default_directory = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("DEPTHSAL_TEST_DATA", default_directory))
    if not directory.is_dir():
        pytest.skip("reference data not found; set DEPTHSAL_TEST_DATA to its directory")
    return directory


@pytest.fixture
def cli(monkeypatch, capsys):
    """Return a function that runs the CLI in-process and returns (exit code, stdout, stderr)."""

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["depthsal", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_cli
