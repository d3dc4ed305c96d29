import csv
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from scoring_fixtures import compute_shift_mae, make_square_mask, write_dataset, write_maps

from depthsal.errors import UsageError
from depthsal.evaluation import Curves, score
from depthsal.evaluation.directories import ScoredMap, score_files
from depthsal.evaluation.protocols import SPLITS
from depthsal.evaluation.report import gallery, plots, tables
from depthsal.evaluation.report.files import Report
from depthsal.evaluation.report.formats import Column, Table, format_cell, is_best, to_latex
from depthsal.evaluation.report.page import Page
from depthsal.evaluation.results import BenchmarkDataset, BenchmarkResults, MethodScores, ScoredMaps
from depthsal.io.pairing.samples import Sample, find_samples, read_names

MARKUP, FORMULA, MATHS = "<b>a&b_1%", "=1+1", r"[*$\bad{$|~^#--"
IMAGE_NAMES = ["=2+2", "a&b_1%", "c"]


def score_shifted_masks(shifts):
    scores = {shift: score(make_square_mask(shift), make_square_mask()) for shift in set(shifts)}
    return MethodScores([ScoredMaps([], [ScoredMap(scores[s], False, False) for s in shifts])])


def make_results(names, runs):
    """Return results without files, from `names` by dataset and each image's shift in `runs`."""
    datasets = [
        BenchmarkDataset(title, [Sample(name, Path(), None, Path()) for name in image_names])
        for title, image_names in names.items()
    ]
    methods = list(dict.fromkeys(method for _, method in runs))
    return BenchmarkResults(
        datasets, methods, {key: score_shifted_masks(run) for key, run in runs.items()}
    )


def format_rows(table):
    return [[format_cell(cell) + "!" * is_best(cell) for cell in row] for row in table.rows]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    samples = find_samples(write_dataset(directory / "set", IMAGE_NAMES))
    benchmark = BenchmarkResults([BenchmarkDataset(MARKUP, samples)], [MARKUP, FORMULA, MATHS])
    for index, method in enumerate(benchmark.methods):
        maps = write_maps(directory / str(index), {n: index + i for i, n in enumerate(IMAGE_NAMES)})
        files = [maps / sample.mask.name for sample in samples]
        scored = [score_files(path, samples[0].mask) for path in files]
        benchmark.runs[MARKUP, method] = MethodScores([ScoredMaps(files, scored)])
    return benchmark


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    report = Report.from_target(tmp_path_factory.mktemp("report"))
    report.write(Page.from_benchmark(results))
    return report


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_html_escapes_names_and_is_self_contained(report):
    page = ParsedPage(report.page)
    assert {MARKUP, FORMULA, MATHS, *IMAGE_NAMES} <= set(page.text)
    assert not page.tags & {"b", "script", "link"}
    assert all(source.startswith(("data:image/", "#")) for source in page.sources)
    # Three galleries of three images, each with RGB, depth, mask and three maps.
    assert sum(source.startswith("data:image/jpeg") for source in page.sources) == 3 * 3 * 6


def test_csv_escapes_formulas_but_not_negative_numbers(report):
    def read_rows(name):
        return list(csv.DictReader((report.directory / name).read_text("utf-8").splitlines()))

    assert [row["Method"] for row in read_rows("main.csv")] == [MARKUP, f"'{FORMULA}", MATHS]
    assert read_rows("per-image.csv")[0]["image"] == "'=2+2"
    test = next(row for row in read_rows("tests.csv") if row["Metric"] == "MAE")
    assert float(test["Difference"]) == pytest.approx(-compute_shift_mae(1))


def test_markdown_and_latex_escape_names(report):
    assert r"| \<b\>a\&b\_1% |" in (report.directory / "main.md").read_text("utf-8")
    latex = (report.directory / "main.tex").read_text("utf-8")
    assert r"\textless{}b\textgreater{}a\&b\_1\% &" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_tables_compile(report, tmp_path):
    long_table = Table("long", "Long", "", [Column("Name")], [[MATHS]] * 100)
    body = to_latex(long_table) + "".join(
        p.read_text("utf-8") for p in report.directory.glob("*.tex")
    )
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        f"\n{body}\\end{{document}}",
        "utf-8",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout
    assert not re.search("Overfull|Float too large", run.stdout), run.stdout


def test_draw_curves_plots_averaged_curve_per_method(report, results):
    curves = {
        d.name: {method: run.curves for method, run in results.get_runs(d).items()}
        for d in results.datasets
    }
    figure = plots.draw_curves(curves, results.methods, "recall", "precision")
    # At any threshold above 0, the first method's squares overlap the mask by 8, 7 and 6 eighths.
    np.testing.assert_allclose(figure.axes[0].lines[0].get_xydata()[[0, 9]].T[0], [1, 7 / 8])
    assert [text.get_text() for text in figure.legends[0].texts] == [MARKUP, FORMULA, MATHS]
    for name in ("pr-curves.pdf", "f-curves.pdf"):
        assert (report.directory / name).read_bytes().startswith(b"%PDF")


def test_curves_are_written_as_csv(report):
    pr_rows, f_rows = (
        list(csv.reader((report.directory / name).read_text("utf-8").splitlines()))
        for name in ("pr-curves.csv", "f-curves.csv")
    )
    assert pr_rows[0] == ["data_set", "method", "threshold", "recall", "precision"]
    assert f_rows[0] == ["data_set", "method", "threshold", "f"]
    assert [row[1] for row in f_rows[1:]] == [MARKUP] * 256 + [f"'{FORMULA}"] * 256 + [MATHS] * 256
    # The threshold 0 selects all 24 × 32 pixels, of which 64 are foreground.
    assert [float(value) for value in pr_rows[1][2:]] == pytest.approx([0, 1, 64 / 768])
    assert [float(value) for value in f_rows[52][2:]] == pytest.approx([0.2, 7 / 8])


def test_draw_curves_fits_axes_to_data():
    scores = np.linspace(0.8, 0.9, 256)
    scores[0] = 0.1  # the threshold 0 selects every pixel
    panels = {"set": {"method": Curves(scores, scores, scores, scores)}}
    (axes,) = plots.draw_curves(panels, ["method"], "threshold", "f").axes
    lower, upper = axes.get_ylim()
    assert axes.get_xlim() == (0, 1)
    assert 0.78 < lower < 0.8 and 0.9 < upper < 0.92


@pytest.mark.parametrize("dataset", ["DUTS-TE", "duts_te", "DUTS"])
def test_published_table_lists_duts_te_scores_and_marks_overlap(dataset):
    measured = {"mine": {(dataset, "s_measure"): 0.9}}
    names = {dataset: list(map(str, range(5019)))}
    table = tables.build_published_table("recent", names, measured, [(dataset, "mine")])
    rows = format_rows(table)
    assert rows[0] == ["Samba", "published", "0.932"] and ["EDN", "published", "0.892"] in rows
    assert rows[6:] == [["mine", "measured", "0.900†"]]


def test_main_table_marks_best_and_ranks_on_shared_datasets():
    runs = {("x", "a"): [2, 2], ("x", "b"): [0, 0], ("x", "c"): [0, 0], ("y", "a"): [0, 0]}
    results = make_results({"x": "12", "y": "12"}, runs)
    a, b, c = format_rows(tables.build_main_table(results))
    assert (a[2], a[4], a[5], a[-1]) == ("0.750", "0.042", "1.000", "3.00")
    assert b[1:] == c[1:] == ["1.000!", "1.000!", "1.001!", "0.000!", *"––––", "1.00!"]
    assert "y: b has no maps." in tables.collect_report_notes(results)


def test_t_test_table_is_omitted_for_single_image():
    results = make_results({"x": "1"}, {("x", "a"): [0], ("x", "b"): [1]})
    assert [table.key for table in tables.build_benchmark_tables(results)] == ["main", "metrics"]


def test_select_images_returns_best_worst_and_largest_disagreement():
    runs = {"a": score_shifted_masks([3, 0, 6, 2, 4]), "b": score_shifted_masks([3, 0, 6, 8, 4])}
    selected = gallery.select_images(runs)
    assert selected["Best for a"] == [1, 3, 0, 4]
    assert selected["Worst for a"] == [2, 4, 0, 3]
    assert selected["Largest disagreement"][0] == 3


class TestPublishedTables:
    def build_tables(self, title, names):
        results = make_results({title: names}, {(title, "ours"): [0] * len(names)})
        return {
            t.key: t
            for t in tables.build_benchmark_tables(results)
            if t.key.startswith("published")
        }

    def test_each_paper_has_table_with_row_origins(self):
        by_key = self.build_tables("RGBD135", [str(number) for number in range(135)])
        for source, max_f in [("icnet-table1", "0.846"), ("cpfp-table1", "0.838")]:
            table = by_key[f"published-{source}"]
            rows = {row[0]: row for row in format_rows(table)}
            column = [column.heading for column in table.columns].index("max F")
            assert (rows["CPFP"][1], rows["CPFP"][column]) == ("published", max_f)
            assert (rows["ours"][1], rows["ours"][column]) == ("measured", "1.000")

    def test_note_warns_about_unreleased_split(self):
        by_key = self.build_tables("NJUD", read_names(SPLITS["nju2k-test-485"]))
        assert "published-recent" not in by_key
        assert "may differ" in by_key["published-icnet-table1"].note

    def test_omitted_for_partial_test_set(self):
        assert not self.build_tables("ECSSD", [str(number) for number in range(250)])


@pytest.mark.parametrize(
    ("existing", "target"),
    [("out/main.tex", "out"), ("out", "out"), ("a.html", "a.html"), ("a-files/x", "a.html")],
)
def test_report_rejects_target_with_unrelated_files(tmp_path, existing, target):
    (tmp_path / existing).parent.mkdir(exist_ok=True)
    (tmp_path / existing).write_text("mine")
    with pytest.raises(UsageError, match="not an earlier report"):
        Report.from_target(tmp_path / target)


def test_report_write_deletes_only_stale_tables(report, results, tmp_path):
    directory = shutil.copytree(report.directory, tmp_path / "copy")
    (directory / "models.md").write_text("mine")
    single_method = BenchmarkResults(
        results.datasets, [MARKUP], {(MARKUP, MARKUP): results.runs[MARKUP, MARKUP]}
    )
    Report.from_target(directory).write(Page.from_benchmark(single_method, gallery=False))
    assert not list(directory.glob("tests.*"))
    assert (directory / "models.md").read_text() == "mine"
    assert "image/jpeg" not in (directory / "report.html").read_text("utf-8")
