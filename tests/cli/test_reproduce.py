import csv
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from toy_datasets import TINY_BACKBONE, get_first_split_names, write_toy_dataset

from depthsal import Predictor
from depthsal.evaluation import s_measure
from depthsal.io.masks import read_mask
from depthsal.training import loop, losses

pytestmark = pytest.mark.integration

TINY = [f"--set={s}" for s in ("pretrained=false", f"backbone={TINY_BACKBONE}", "size=64")]
TINY += ["--set=width=0.05"]


@pytest.fixture
def benchmarks(tmp_path):
    """Datasets in layouts that public copies use. NJU2K is split by the later convention."""
    directory, shape = tmp_path / "data", (64, 64)
    nju2k = get_first_split_names("nju2k-train-1400", "nju2k-test-485", "nju2k-val-100")
    write_toy_dataset(directory / "NJUD" / "trainset", names=nju2k[::2], shape=shape, seed=1)
    write_toy_dataset(directory / "NJUD" / "testset", names=nju2k[1::2], shape=shape, seed=2)
    nlpr = get_first_split_names("nlpr-train-650", "nlpr-test-300", "nlpr-val-50")
    write_toy_dataset(directory / "NLPR", names=nlpr, depth="dark", shape=shape, seed=3)
    write_toy_dataset(directory / "RGBD135", count=3, depth="dark", seed=4)
    return directory


@pytest.fixture
def steps(monkeypatch):
    """For each training step, its base learning rate and the masks of its batch."""
    records = []

    def record_rate(optimiser, rate, original=loop.set_learning_rate):
        original(optimiser, rate)
        records.append((min(group["lr"] for group in optimiser.param_groups), []))

    def record_masks(outputs, mask, *arguments, original=losses.compute_saliency_losses):
        if records:  # the duration estimate runs before the first step
            records[-1][1].extend(mask[:, 0].numpy() > 0.5)
        return original(outputs, mask, *arguments)

    monkeypatch.setattr(loop, "set_learning_rate", record_rate)
    monkeypatch.setattr(losses, "compute_saliency_losses", record_masks)
    return records


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_reproduce_runs_icnet_protocol_end_to_end(cli, benchmarks, steps, tmp_path):
    study = tmp_path / "study"
    options = ["--partial", "--only", "full", "--samples", 80, *TINY]
    status, out, err = cli("reproduce", "icnet", "--data", benchmarks, "-o", study, *options)
    assert status == 0, err
    assert "training takes about" in out

    files = json.loads((study / "runs/full/files.json").read_text())["sets"]
    assert [(s["name"], s["near"], [x["name"] for x in s["samples"]]) for s in files] == [
        ("NJUD", "bright", get_first_split_names("nju2k-train-1400")),
        ("NLPR", "dark", get_first_split_names("nlpr-train-650")),
    ]
    scored = read_rows(study / "report/per-image.csv")
    assert [(row["data_set"], row["image"]) for row in scored] == [
        *(("RGBD135", name) for name in "012"),
        *(("NJUD", name) for name in get_first_split_names("nju2k-test-485")),
        *(("NLPR", name) for name in get_first_split_names("nlpr-test-300")),
    ]

    rates, batches = zip(*steps, strict=True)
    assert rates == pytest.approx([1e-7 * 288**2] * 5 + [1e-8 * 288**2] * 5)
    assert [len(batch) for batch in batches] == [8] * 10
    masks = [read_mask(sample["mask"]) for s in files for sample in s["samples"]]
    augmented = [v for m in masks for v in (m, m[:, ::-1], *(np.rot90(m, k) for k in (1, 2, 3)))]
    mask_counts = Counter(mask.tobytes() for batch in batches for mask in batch)
    assert mask_counts == Counter(mask.tobytes() for mask in augmented * 4)

    des = benchmarks / "RGBD135"
    result = Predictor(study / "models/full.onnx")(
        des / "RGB/1.png", des / "depth/1.png", near="dark"
    )
    expected = s_measure(result.saliency, read_mask(des / "GT/1.png"))
    assert float(scored[1]["s_measure"]) == pytest.approx(expected, abs=1e-4)
    assert [*read_rows(study / "report/sides.csv")[0]][2:] == [f"SS{n}" for n in range(1, 7)]
    assert all((study / f"report/pr-curves.{suffix}").is_file() for suffix in ("pdf", "csv"))
    assert not list(study.glob("report/published-*"))  # these are not the complete test sets


def test_reproduce_resumes_interrupted_study(cli, steps, tmp_path, monkeypatch):
    rgb_only = write_toy_dataset(tmp_path / "photos", depth=None)
    first, second = (write_toy_dataset(tmp_path / n, count=2, seed=ord(n)) for n in "xy")
    study = tmp_path / "study"
    command = ["reproduce", "cpfp", "--lite", "-o", study, "--only", "b", "b-d", "--samples", 32]
    command += [*TINY, "--set=checkpoint_minutes=0", "--data", rgb_only, "--test", first]

    def interrupt(*arguments, original=loop.clip_gradients):
        if len(steps) == 7:
            raise KeyboardInterrupt
        original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "clip_gradients", interrupt)
        assert cli(*command)[0] == 130
    assert [row["Variant"] for row in read_rows(study / "report/scores.csv")] == ["B"]

    steps.clear()
    status, out, _ = cli(*command)
    assert (status, len(steps)) == (0, 2)
    assert "1 of 2 runs pending: b-d." in out

    steps.clear()
    assert cli(*command, second)[0] == 0  # a further test set needs no training
    assert steps == []
    assert {"x (2) MAE", "y (2) MAE"} < read_rows(study / "report/scores.csv")[1].keys()

    spec = json.loads((study / "study.json").read_text())
    spec["recipe"]["rate"] /= 2  # as if an earlier release's recipe had started it
    (study / "study.json").write_text(json.dumps(spec))
    assert cli(*command, second)[0] == 0

    before = {path: path.read_bytes() for path in study.rglob("*.json")}
    longer_command = list(command)
    longer_command[longer_command.index("--samples") + 1] = 40
    status, _, err = cli(*longer_command)
    assert (status, "updates was 4 and is now 5" in err) == (2, True)
    status, _, err = cli(*command, "--data", second)
    assert (status, "it trains on photos (4 images, simulated depth)" in err) == (2, True)
    assert {path: path.read_bytes() for path in before} == before


def test_reproduce_check_summarizes_data_without_writing(cli, benchmarks, tmp_path):
    flipped = next((benchmarks / "RGBD135/depth").iterdir())
    Image.fromarray(255 - np.asarray(Image.open(flipped))).save(flipped)
    options = ["-o", tmp_path / "study", "--partial", "--check", *TINY]
    status, out, _ = cli("reproduce", "cpfp", "--data", *benchmarks.iterdir(), *options)
    assert status == 0
    assert "RGBD135 test 3 near is dark 67%" in " ".join(out.split())
    assert "11 of 11 runs pending" in out
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--data data", 1, "NJUD lacks 1398 images of nju2k-train-1400"),
        ("--data data/NLPR", 2, "has no NJU2K"),
        ("--data data toys", 2, "not named after one of the papers' datasets"),
        ("--data data data/NLPR", 2, "two directories are NLPR"),
        ("--data data/RGBD135 --lite", 2, "nothing to train on"),
        ("--data photos --lite", 2, "scored on measured depth"),
        ("--data toys --test photos --lite", 2, "photos has no depth files"),
        ("--data photos --test toys --lite", 1, "4 test images of toys are also in the training"),
        ("--data toys --test renamed --lite", 1, "2 test images of renamed are also"),
        ("--data photos mixed --lite", 1, "is near for only 50%"),
        ("--data truncated --lite", 1, "2.png"),
        ("--data nowhere --lite", 1, "no such directory"),
        ("--data toys --lite --only no-such", 2, "--only takes full, no-depth"),
        ("--data toys --lite --set model=icnet-lite-no-dw", 2, "model cannot be overridden"),
        ("--data toys --lite -o photos", 2, "photos is in use"),
    ],
)
def test_reproduce_reports_invalid_input_before_writing(
    cli, benchmarks, tmp_path, monkeypatch, arguments, status, message
):
    monkeypatch.chdir(tmp_path)
    write_toy_dataset(tmp_path / "toys")
    write_toy_dataset(tmp_path / "photos", depth=None)
    write_toy_dataset(tmp_path / "renamed", names="ab")
    write_toy_dataset(tmp_path / "mixed", names="abcde", seed=1)
    write_toy_dataset(tmp_path / "mixed", names="fghij", seed=2, depth="dark")
    (write_toy_dataset(tmp_path / "truncated") / "RGB/2.png").write_bytes(b"\x89PNG")
    before = set(tmp_path.rglob("*"))
    out = [] if " -o " in arguments else ["-o", "study"]
    actual_status, _, err = cli("reproduce", "icnet", *out, *arguments.split())
    assert (actual_status, message in err) == (status, True), err
    assert set(tmp_path.rglob("*")) == before
