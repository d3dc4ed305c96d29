import csv
import re

import onnx
import pytest
from result_builders import write_model
from scoring_fixtures import compute_shift_mae, write_dataset, write_maps

from depthsal.evaluation import mae
from depthsal.io.masks import read_mask
from depthsal.predictor import Predictor
from depthsal.runtime.metadata import ModelInfo, TrainingSet, build_overlap_info


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("one", "two"):
        write_dataset(tmp_path / name, "abc")
        write_maps(tmp_path / "x=y" / name, {"a": 1, "b": 3, "c": 5})
    (tmp_path / "names.txt").write_text("a\nb\n")


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_benchmark_applies_name_list_to_one_of_two_datasets(cli, tmp_path):
    options = ["--maps", "=1+1=x=y", "--names", "two=names.txt", "-o", "paper.html"]
    status, out, _ = cli("benchmark", "one", "two", *options)
    assert (status, out.splitlines()[-1]) == (0, "Wrote paper.html")
    (row,) = read_rows(tmp_path / "paper-files/main.csv")
    assert row["Method"] == "'=1+1"
    assert float(row["one (3) MAE"]) == pytest.approx(compute_shift_mae(3))
    assert float(row["two (2) MAE"]) == pytest.approx(compute_shift_mae(2))


def test_benchmark_scores_match_predictor_output(cli, tmp_path):
    options = ["--model", "cpfp-lite", "--near", "one=dark", "--depth-gain", "-o", "out"]
    assert cli("benchmark", "one", "--names", "names.txt", *options)[0] == 0
    predictor, mask = Predictor("cpfp-lite", threads=1), read_mask("one/GT/a.png")
    maps = [predictor("one/RGB/a.png", "one/depth/a.png", near="dark"), predictor("one/RGB/a.png")]
    actual = [
        float(r["mae"]) for r in read_rows(tmp_path / "out/per-image.csv") if r["image"] == "a"
    ]
    assert actual == pytest.approx([mae(result.saliency, mask) for result in maps])
    (model_row,) = read_rows(tmp_path / "out/models.csv")
    assert float(model_row["Parameters (M)"]) == pytest.approx(predictor.info.parameters / 1e6)


@pytest.mark.parametrize(
    ("arguments", "expected", "message"),
    [
        ("one --maps directory", 2, "NAME=DIRECTORY"),
        ("one --maps m=x=y --near three=dark", 2, "--near expects"),
        ("one --maps m=x=y --near dark --near bright", 2, "specified twice"),
        ("one --maps m=x=y --names absent.txt", 2, "absent.txt"),
        ("one one --maps m=x=y", 2, "more than one dataset"),
        ("one --maps m=absent", 1, "absent"),
        ("one --model m=absent.onnx", 1, "absent.onnx"),
        ("one --model m=fast --maps m=x=y", 2, "more than one method"),
        ("absent --maps m=x=y", 1, "absent"),
        ("two --maps m=x=y", 1, "no map for 1 of 3 masks: c"),
    ],
)
def test_benchmark_reports_invalid_arguments_before_writing(
    cli, tmp_path, arguments, expected, message
):
    (tmp_path / "x=y/two/c.png").unlink()
    status, _, err = cli("benchmark", *arguments.split(), "-o", "out")
    assert status == expected
    assert message in err
    assert not (tmp_path / "out").exists()


def test_benchmark_resumes_failed_run_in_same_directory(cli, tmp_path):
    command = ["benchmark", "one", "--maps", "m=x=y", "-o", "out", "--no-gallery"]
    (tmp_path / "x=y/one/c.png").write_text("truncated")
    assert cli(*command)[0] == 1
    write_maps(tmp_path / "x=y/one", {"c": 0})
    assert cli(*command)[0] == 0
    assert (tmp_path / "out/report.html").is_file()


def test_benchmark_marks_training_overlap_in_every_format(cli, tmp_path):
    model, names = write_model(tmp_path / "toy.onnx"), ["1_02-08-35", "1_02-09-11"]
    graph = onnx.load(model)
    info = ModelInfo.model_validate_json(graph.metadata_props[0].value)
    provenance = build_overlap_info(names[:1], "NLPR")
    info.training_data = [
        TrainingSet(name="T", pictures=1, depth="files", fingerprints="", seen=provenance)
    ]
    graph.metadata_props[0].value = info.model_dump_json()
    onnx.save(graph, model)
    datasets = write_dataset(tmp_path / "Old", names), write_dataset(tmp_path / "New", "ab")
    report = tmp_path / "report"
    status, out, err = cli(
        "benchmark", *datasets, "--model", model, "--no-gallery", "--out", report
    )
    assert (status, "† toy was trained on 1 of these 2 images" in err) == (0, True)
    assert [line.split()[0] for line in out.splitlines() if "†" in line] == ["Old"]
    for name, mark in {"main.md": "†", "main.tex": r"\dag", "report.html": "†"}.items():
        text = (report / name).read_text("utf-8")
        assert re.search(rf"\d{re.escape(mark)}", text) and "not a test score" in text
    for name in ("metrics.csv", "per-image.csv", "pr-curves.csv", "f-curves.csv"):
        _, *rows = csv.reader((report / name).read_text("utf-8").splitlines())
        assert {(row[0], bool(row[-1])) for row in rows} == {("Old", True), ("New", False)}


def test_benchmark_names_model_rows(cli, tmp_path):
    write_model(tmp_path / "x=y/lr=1.onnx")
    models = ["x=y/lr=1.onnx", "w=2=x=y/lr=1.onnx", "Baseline=cpfp-lite"]
    options = [argument for model in models for argument in ("--model", model)]
    assert cli("benchmark", "one", *options, "--no-gallery", "-o", "out")[0] == 0
    names = [row["Method"] for row in read_rows(tmp_path / "out/main.csv")]
    assert names == ["lr=1", "w=2", "Baseline"]


def test_benchmark_reads_duts_te_as_distributed(cli, tmp_path):
    dataset = tmp_path / "DUTS-TE"
    dataset.mkdir()
    (tmp_path / "one/RGB").rename(dataset / "DUTS-TE-Image")
    (tmp_path / "one/GT").rename(dataset / "DUTS-TE-Mask")
    (tmp_path / "x=y/one").rename(tmp_path / "x=y/DUTS")
    status, _, err = cli("benchmark", dataset, "--maps", "m=x=y", "--no-gallery", "-o", "out")
    assert status == 0 and "has no effect" not in err
    (row,) = read_rows(tmp_path / "out/main.csv")
    assert float(row["DUTS-TE (3) MAE"]) == pytest.approx(compute_shift_mae(3))
