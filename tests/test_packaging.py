import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[1]


def test_wheel_from_sdist_is_complete_and_runs_outside_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size <= 70e6
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    def list_files(package):
        paths = (p for p in package.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
        return {path.relative_to(package) for path in paths}

    assert list_files(tmp_path / "site" / "depthsal") == list_files(ROOT / "src" / "depthsal")
    script = "import depthsal.cli.main as m; print(m.__file__); m.main()"
    process = subprocess.run(
        [sys.executable, "-c", script, "demo"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert process.stdout.startswith(str(tmp_path / "site"))
    assert (tmp_path / "demo" / "demo.jpg").is_file()
