"""Run the manual's examples in a directory with the files that they name, and check its links."""

import csv
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import typer
from bag_builders import make_camera_messages, write_bag
from file_builders import encode_gdepth_jpeg, make_depth_uint8
from PIL import Image
from toy_datasets import TINY_BACKBONE, get_first_split_names, write_toy_dataset
from video_builders import write_video

from depthsal.cli.main import app
from depthsal.evaluation.protocols import SPLITS
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE
from depthsal.runtime.weights import WEIGHTS_DIRECTORY
from depthsal.speed import load_demo_frame

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDE = ROOT / "docs" / "research.md"
EXAMPLE_PAGES = [page for page in PAGES if page != GUIDE]  # their examples are independent
REPORTS = [*sorted(ROOT.glob("benchmarks/*.md")), *sorted(ROOT.glob("studies/**/README.md"))]
BASE_DIRECTORIES = [ROOT, ROOT / "src" / "depthsal", ROOT / "studies" / "icnet-lite"]

# These commands block, need a cluster or take half a minute, and are tested separately.
PARSE_ONLY_PATTERN = re.compile(
    r"^(serve|export|speed|reproduce)|--scheduler|--init|mine\.onnx.*map|refiner|full-size"
)
TINY_RECIPE = ["pretrained=false", f"backbone={TINY_BACKBONE}", "size=64", "early_size="]
TINY_RECIPE += ["teacher=", "updates=1", "accumulate=1", "width=0.1"]
TINY_GUIDE_CONSTANTS = {"SIZE": 64, "STEPS": 1, "SEEDS": (1,)}
TINY_GUIDE_CONSTANTS["NETWORK"] = {"backbone": "test_resnet", "width": 0.03, "pretrained": False}


def find_code_blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def find_commands(page):
    text = "".join(find_code_blocks(page, "sh|console")).replace("\\\n", " ")
    return [
        shlex.split(line, comments=True)
        for line in re.findall(r"^(?:\$ )?depthsal (.*)", text, re.M)
    ]


def write_recordings():
    rgb, depth = (pixels[::4, ::4].copy() for pixels in load_demo_frame())
    write_video("clip.mp4", [rgb] * 2, "libx264", "yuv420p")
    write_video("depth.mkv", [depth] * 2, pixel_format="gray16le")
    write_bag("run.mcap", make_camera_messages(frame_count=2))
    Path("frames").mkdir()
    for name in ("1.jpg", "2.jpg"):
        shutil.copy(DEMO_IMAGE, f"frames/{name}")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["photo.jpg", "color.jpg", "photos/a.jpg"]:
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(DEMO_IMAGE, name)
    Image.open(DEMO_IMAGE).save("rgb.png", compress_level=0)
    shutil.copy(DEMO_DEPTH, "depth.png")
    Path("portrait.heic").write_bytes(encode_gdepth_jpeg(make_depth_uint8()))
    write_recordings()
    Path("runs").mkdir()
    shutil.copy(WEIGHTS_DIRECTORY / "fast.onnx", "runs/mine.onnx")

    for split, path in SPLITS.items():  # the bundled split lists, truncated to two names
        Path(f"{split}.short").write_text("\n".join(path.read_text().split()[:2]))
        monkeypatch.setitem(SPLITS, split, tmp_path / f"{split}.short")
    write_toy_dataset(
        Path("NJU2K"), names=get_first_split_names("nju2k-test-500", "nju2k-train-1400")
    )
    write_toy_dataset(Path("NLPR"), names=get_first_split_names("nlpr-test-300", "nlpr-train-650"))
    write_toy_dataset(Path("DES"), depth="dark")
    write_toy_dataset(Path("DUTS-TR"), depth=None)
    write_toy_dataset(Path("tables"))
    Path("tables/labels").mkdir()
    for mask in Path("tables/GT").iterdir():
        Image.open(mask).point(lambda value: 2 * (value > 128)).save(f"tables/labels/{mask.name}")
    for directory in ["maps", "masks"]:
        shutil.copytree("NLPR/GT", directory)
    for name in ["NJU2K", "NLPR", "DES"]:
        shutil.copytree(f"{name}/GT", f"maps/bbs/{name}")


@pytest.mark.parametrize("page", [*filter(find_commands, EXAMPLE_PAGES)], ids=lambda p: p.name)
def test_documented_commands_succeed(page, working_directory, cli):
    for name, *arguments in find_commands(page):
        if PARSE_ONLY_PATTERN.search(" ".join([name, *arguments])):
            typer.main.get_command(app).commands[name].make_context(name, arguments)
            continue
        if name == "train":
            arguments += [f"--set={setting}" for setting in TINY_RECIPE]
        exit_code, _, stderr = cli(name, *arguments)
        assert exit_code == 0, f"depthsal {name} {arguments}: {stderr}"


@pytest.mark.parametrize(
    "page", [p for p in EXAMPLE_PAGES if find_code_blocks(p, "python")], ids=lambda p: p.name
)
def test_documented_python_runs(page, working_directory):
    import torch

    mask = np.eye(8, dtype=bool)
    batch = torch.from_numpy(mask).float()[None, None]
    for block in find_code_blocks(page, "python"):
        exec(block, {"loader": [(batch, batch)], "network": torch.relu})


def test_research_guide_yields_table_of_seeds(working_directory, cli):
    script = "\n".join(find_code_blocks(GUIDE, "python"))
    for name, value in TINY_GUIDE_CONSTANTS.items():
        script, count = re.subn(rf"(?m)^{name} = .*", f"{name} = {value!r}", script)
        assert count == 1
    exec(script, {"__name__": "__main__"})
    # Only the first variant gets a second seed, because each run's export takes seconds.
    script = script.replace("VARIANTS.items()", "[*VARIANTS.items()][:1]")
    exec(script.replace("SEEDS = (1,)", "SEEDS = (1, 2)"), {"__name__": "__main__"})
    for command in find_commands(GUIDE):
        exit_code, _, stderr = cli(*command)
        assert exit_code == 0, f"depthsal {command}: {stderr}"
    rows = list(csv.DictReader(Path("report/main.csv").read_text("utf-8").splitlines()))
    assert [row["Seeds"] for row in rows] == ["2", "1", "1"]
    assert float(rows[0]["NLPR (2) MAE SD"]) > 0
    assert len({row["NLPR (2) MAE"] for row in rows}) == 3
    assert Path("report/main.tex").read_text("utf-8").count(r"$\pm$ 0.") == 4


@pytest.mark.parametrize(
    "page",
    [*PAGES, *REPORTS, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_markdown_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_developer_docs_name_existing_modules():
    contributing, architecture = (
        (ROOT / name).read_text("utf-8") for name in ("CONTRIBUTING.md", "docs/architecture.md")
    )
    files = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", contributing + architecture)
    names = re.findall(r"`([a-z]+\.[a-z_]+(?:\.\w+)*)`", architecture.partition("## Stored")[0])
    assert files and names
    assert [f for f in files if not any((base / f).exists() for base in BASE_DIRECTORIES)] == []
    for name in names:
        assert pkgutil.resolve_name(f"depthsal.{name}")


def test_study_tables_match_committed_scores(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script, text = import_module("study"), ""
    for paper, page in script.PAGES.items():
        report = page.read_text("utf-8")
        tables = script.build_study_tables(paper)
        assert import_module("doc_tables").replace_tables(report, tables) == report
        text += report
    outcomes = re.findall(r"\| (agrees|disagrees|does not hold|too small to tell) \|$", text, re.M)
    assert len(outcomes) == 15 * 3  # on each of the two datasets, and on both


def test_network_visualizations_match_docs_images(tmp_path):
    for example in ("inner_workings.py", "depth_weights.py"):
        subprocess.run([sys.executable, ROOT / "examples" / example, tmp_path], check=True)
    for name in ("icnet-sides.jpg", "cpfp-enhanced-depth.jpg", "icnet-depth-weights.jpg"):
        assert compute_difference_from_docs(tmp_path / name) < 1


def compute_difference_from_docs(image_path):
    """Return the mean absolute uint8 difference. Rounding differs between CPUs by about 0.3."""
    expected, actual = (
        np.asarray(Image.open(path), float)
        for path in (ROOT / "docs/images" / image_path.name, image_path)
    )
    return np.abs(expected - actual).mean()


def test_objects_example_matches_readme_image(tmp_path):
    image_path = tmp_path / "objects.jpg"
    subprocess.run([sys.executable, ROOT / "examples/objects_in_metres.py", image_path], check=True)
    assert compute_difference_from_docs(image_path) < 1


def test_demo_matches_docs_image(cli, tmp_path):
    assert cli("demo", "-o", tmp_path)[0] == 0
    assert compute_difference_from_docs(tmp_path / "demo.jpg") < 1
