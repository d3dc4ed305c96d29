"""The tables of a paper's results section. Programs read the headings in CSV, so they are fixed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from depthsal.evaluation import protocols
from depthsal.evaluation.comparison import PairedTest, ScoreTable, ave_ranking, paired_t_test
from depthsal.evaluation.directories import Evaluation, format_scoring_notes
from depthsal.evaluation.objects import MATCH_IOU_THRESHOLD, ObjectScores
from depthsal.evaluation.report import formats
from depthsal.evaluation.report.formats import OVERLAP_MARK, Cell, Column, Number, Table
from depthsal.evaluation.results import BenchmarkDataset, BenchmarkResults
from depthsal.evaluation.scores import LOWER_IS_BETTER, MAIN_METRICS, METRICS

type _Key = tuple[str, str]  # (dataset, metric) for a score; (dataset, method) for an overlap
NORMALIZATION_NOTE = "Each saliency map is min-max normalized before it is scored."
SEEDS_NOTE = " Scores with ± are the mean and sample standard deviation over seeds."
SIGNIFICANCE_LEVELS = (0.05, 0.01, 0.001)
INTERVAL_COLUMNS = [Column("from", "95% interval"), Column("to", "95% interval")]
T_TEST_COLUMNS = [Column("Difference"), *INTERVAL_COLUMNS, Column("t"), Column("p")]


def build_benchmark_tables(results: BenchmarkResults) -> list[Table]:
    """Return every non-empty table of `results`, in report order."""
    names = {dataset.name: dataset.names for dataset in results.datasets}
    measured = {method: results.get_scores(method, tuple(METRICS)) for method in results.methods}
    tables = [
        build_main_table(results),
        build_metrics_table(results),
        build_t_test_table(results),
        build_depth_gain_table(results),
        build_models_table(results),
    ]
    for source in protocols.COMPARISON_TABLES:
        tables.append(build_published_table(source, names, measured, results.training_overlaps))
    return [
        replace(table, note=f"{table.note} {formats.OVERLAP_NOTE}") if table.has_overlap else table
        for table in tables
        if table.rows
    ]


def build_main_table(results: BenchmarkResults) -> Table:
    """Tabulate S, max F, max E and MAE per dataset, and AveRanking if there are several methods."""
    scores = {method: results.get_scores(method, MAIN_METRICS) for method in results.methods}
    columns = [Column("Method")]
    cells: list[Sequence[Cell]] = [results.methods]
    if results.has_seeds:
        seed_counts = {method: len(run.seeds) for (_, method), run in results.runs.items()}
        columns.append(Column("Seeds"))
        cells.append([make_number_cell(seed_counts[method], "d") for method in results.methods])
    for dataset in results.datasets:
        for metric in MAIN_METRICS:
            columns.append(Column(METRICS[metric], f"{dataset.name} ({len(dataset.samples)})"))
            by_method = _make_score_cells(results, dataset, metric)
            cells.append([by_method.get(method) for method in results.methods])
    note = "Image counts are in parentheses. Lower is better for MAE; the best is in bold."
    note += SEEDS_NOTE * results.has_seeds
    common = [d.name for d in results.datasets if len(results.get_runs(d)) == len(results.methods)]
    if len(scores) > 1 and common:
        # As in the papers, methods tie where the printed scores do.
        rounded = {m: {c: round(v, 3) for c, v in row.items()} for m, row in scores.items()}
        columns.append(Column("AveRanking"))
        ranks = mark_best(list(ave_ranking(rounded).values()), lowest=True, digits=2)
        overlaps = {method for name, method in results.training_overlaps if name in common}
        cells.append([_mark_overlap(m in overlaps, r) for m, r in zip(scores, ranks, strict=True)])
        note += f" AveRanking is the mean rank over the columns of {', '.join(common)}."
    return Table("main", "Main results", note, columns, transpose_cells(cells))


def build_metrics_table(results: BenchmarkResults) -> Table:
    """Tabulate every metric, with one row for each dataset and method."""
    rows: list[list[Cell]] = []
    for dataset in results.datasets:
        scores = [_make_score_cells(results, dataset, metric) for metric in METRICS]
        rows += [[dataset.name, m, *(cells[m] for cells in scores)] for m in scores[0]]
    columns = make_columns("Data set", "Method", *METRICS.values())
    note = NORMALIZATION_NOTE + SEEDS_NOTE * results.has_seeds
    return Table("metrics", "All metrics", note, columns, rows)


def _make_score_cells(
    results: BenchmarkResults, dataset: BenchmarkDataset, metric: str
) -> dict[str, Cell]:
    """Return each method's `metric` on `dataset`, with its standard deviation over seeds."""
    scores = {method: run.get_per_seed(metric) for method, run in results.get_runs(dataset).items()}
    means = mark_best([float(s.mean()) for s in scores.values()], lowest=metric in LOWER_IS_BETTER)
    cells = {}
    for (method, values), cell in zip(scores.items(), means, strict=True):
        if isinstance(cell, Number) and len(values) > 1:
            seed_sd = float(values.std(ddof=1))
            cell = replace(cell, text=f"{cell.text} ± {seed_sd:.3f}", seed_sd=seed_sd)
        cells[method] = _mark_run(cell, results, dataset.name, method)
    return cells


def build_t_test_table(results: BenchmarkResults) -> Table:
    """Tabulate paired t-tests of the first method against each of the others."""
    reference = results.methods[0]
    rows: list[list[Cell]] = []
    for dataset in results.datasets:
        runs = results.get_runs(dataset)
        if reference not in runs or len(dataset.samples) < 2:
            continue
        ref_scores = {metric: runs[reference].stack_scores(metric) for metric in MAIN_METRICS}
        for other in list(runs)[1:]:
            for metric in MAIN_METRICS:
                pair = ref_scores[metric], runs[other].stack_scores(metric)
                statistics = [
                    _mark_run(make_number_cell(value), results, dataset.name, method)
                    for method, values in zip((reference, other), pair, strict=True)
                    for value in (values.mean(), values.mean(0).std(ddof=1))
                ]
                test_cells = make_t_test_cells(paired_t_test(*pair))
                rows.append([dataset.name, other, METRICS[metric], *statistics, *test_cells])
    columns = [
        *make_columns("Data set", "Other method", "Metric"),
        *(Column(heading, group) for group in ("First", "Other") for heading in ("mean", "SD")),
        *T_TEST_COLUMNS,
    ]
    note = (
        f"Two-sided tests of the first method, {reference}, minus the other on each image. Max F "
        "and max E are taken at each method's best threshold for the whole dataset. Stars mark p "
        "below 0.05, 0.01 and 0.001, with no correction for multiple tests."
    )
    note += " SD is over images; the tests include the variance of seeds." * results.has_seeds
    return Table("tests", "Paired t-tests", note, columns, rows)


def build_depth_gain_table(results: BenchmarkResults) -> Table:
    """Tabulate paired t-tests of each model with depth against itself on RGB only."""
    rows: list[list[Cell]] = []
    for dataset in results.datasets:
        if not dataset.has_depth or len(dataset.samples) < 2:
            continue
        for pair in results.without_depth.items():
            scores = [
                results.runs[dataset.name, method].stack_scores("s_measure") for method in pair
            ]
            numbers = [make_number_cell(values.mean()) for values in scores]
            means = [_mark_run(cell, results, dataset.name, pair[0]) for cell in numbers]
            rows.append([dataset.name, pair[0], *means, *make_t_test_cells(paired_t_test(*scores))])
    columns = [*make_columns("Data set", "Model", "S with depth", "S without"), *T_TEST_COLUMNS]
    note = "Paired, two-sided t-tests. A gain whose interval contains 0 is not significant."
    return Table("depth", "Gain from depth", note, columns, rows)


def make_t_test_cells(test: PairedTest) -> list[Cell]:
    """Return the cells of `test` under `T_TEST_COLUMNS`."""
    p = "<0.001" if test.p < 0.001 else f"{test.p:.3f}"
    return [
        *(make_number_cell(value, "+.3f") for value in (test.difference, test.low, test.high)),
        make_number_cell(test.t, ".2f"),
        Number(test.p, p + "*" * sum(test.p < level for level in SIGNIFICANCE_LEVELS)),
    ]


def build_models_table(results: BenchmarkResults) -> Table:
    """Tabulate each depthsal model's parameter count, file size, latency and training data."""
    rows: list[list[Cell]] = []
    for model in results.models:
        parameters = make_number_cell(model.parameters / 1e6, ".2f")
        megabytes = make_number_cell(model.file_bytes / 1e6, ".1f")
        milliseconds = make_number_cell(model.seconds * 1e3, ".0f")
        rows.append([model.name, parameters, megabytes, milliseconds, model.trained_on])
    columns = make_columns("Model", "Parameters (M)", "File (MB)", "Time (ms)", "Trained on")
    note = (
        "CPU time on one thread from an image's files to its map, averaged over a few images "
        f"of {results.datasets[0].name} on the machine that made this table."
    )
    return Table("models", "Size and speed", note, columns, rows)


def build_published_table(
    source: str,
    datasets: Mapping[str, Collection[str]],
    measured: Mapping[str, ScoreTable],
    overlaps: Collection[_Key] = (),
) -> Table:
    """Tabulate the published table `source` above `measured`, unranked, on complete test sets."""
    published = protocols.read_published_scores(source)
    available_keys = {key for row in published.values() for key in row}
    columns = make_columns("Method", "Origin")
    published_keys, measured_keys, caveats = [], [], []
    for dataset, names in datasets.items():
        protocol = protocols.recognise_protocol(dataset, names)
        if protocol is None or source not in protocol.tables:
            continue
        metrics = [metric for metric in METRICS if (protocol.dataset, metric) in available_keys]
        columns += [Column(METRICS[metric], dataset) for metric in metrics]
        published_keys += [(protocol.dataset, metric) for metric in metrics]
        measured_keys += [(dataset, metric) for metric in metrics]
        if metrics:
            caveats.append(protocol.format_caveat(source))
    rows = _build_origin_rows(published, published_keys, "published")
    rows += _build_origin_rows(measured, measured_keys, "measured", overlaps)
    note = " ".join([f"Published rows are as printed ({source}), not measured here.", *caveats])
    citations = protocols.COMPARISON_TABLES | protocols.ABLATION_TABLES
    title = f"Comparison with {citations[source]}"
    return Table(f"published-{source}", title, note, columns, rows)


def build_per_image_table(results: BenchmarkResults) -> Table:
    """Tabulate every metric of every method on every image."""
    rows: list[list[Cell]] = []
    for dataset in results.datasets:
        for method, run in results.get_runs(dataset).items():
            for number, seed in enumerate(run.seeds, 1):
                label = method + f", run {number}" * (len(run.seeds) > 1)
                for name, scored in zip(dataset.names, seed.scored, strict=True):
                    numbers = map(make_number_cell, scored.scores.as_dict().values())
                    cells = [_mark_run(cell, results, dataset.name, method) for cell in numbers]
                    rows.append([dataset.name, label, name, *cells])
    columns = make_columns("data_set", "method", "image", *METRICS)
    return Table("per-image", "Per-image scores", "", columns, rows)


def build_summary_table(evaluation: Evaluation) -> Table:
    """Tabulate the mean scores of `evaluation`."""
    scores = evaluation.total.compute()
    rows: list[list[Cell]] = [[METRICS[m], make_number_cell(scores[m], ".4f")] for m in METRICS]
    note = f"Images: {evaluation.total.images}. {NORMALIZATION_NOTE}"
    return Table("scores", "Scores", note, make_columns("Metric", "Score"), rows)


def build_image_scores_table(evaluation: Evaluation) -> Table:
    """Tabulate every metric for each image of `evaluation`."""
    rows: list[list[Cell]] = [
        [name, *(make_number_cell(scores[metric], ".4f") for metric in METRICS)]
        for name, scores in evaluation.per_image.items()
    ]
    columns = make_columns("Picture", *METRICS.values())
    return Table("pictures", "Per-image scores", NORMALIZATION_NOTE, columns, rows)


def build_objects_table(scores: Sequence[tuple[str, ObjectScores]]) -> Table:
    """Tabulate `scores`, which pairs each row's name with its object counts."""
    rows: list[list[Cell]] = []
    for name, counts in scores:
        specs = [(x, "d" if isinstance(x, int) else ".4f") for x in counts.as_dict().values()]
        rows.append([name, *(make_number_cell(value, spec) for value, spec in specs)])
    headings = "Picture", "F1", "Precision", "Recall", "Mean IoU", "True", "Found", "Matched"
    note = f"Objects match at an IoU above {MATCH_IOU_THRESHOLD}. Pixels labelled 255 are ignored."
    return Table("objects", "Objects", note, make_columns(*headings), rows)


def collect_report_notes(results: BenchmarkResults) -> list[str]:
    """Return the caveats of `results`: missing or resized maps, empty masks, training overlap."""
    notes = []
    for dataset in results.datasets:
        runs, names = results.get_runs(dataset), dataset.names
        messages = [f"{method} has no maps." for method in results.methods if method not in runs]
        messages += [
            f"{OVERLAP_MARK} {method} was trained on {overlap}, so these are not test scores."
            for (name, method), overlap in results.training_overlaps.items()
            if name == dataset.name
        ]
        empty: list[str] = []
        for method, run in runs.items():
            images = dict(zip(names, run.seeds[0].scored, strict=True))
            empty = [name for name, scored in images.items() if scored.empty_mask]
            resized = [name for name, scored in images.items() if scored.resized]
            messages += [f"{method}: {message}" for message in format_scoring_notes(resized, [])]
        messages += format_scoring_notes([], empty)
        messages += [
            f"The training split {split} contains {count} of these images, so the score of a "
            "method trained on it is not valid here."
            for split, count in protocols.count_training_overlaps(names).items()
        ]
        if results.models and not dataset.has_depth:
            messages.append("There are no depth files, so the models ran on RGB only.")
        notes += [f"{dataset.name}: {note}" for note in messages]
    return notes


def make_number_cell(value: float, format_spec: str = ".3f", *, best: bool = False) -> Number:
    """Return a cell that shows `value` in `format_spec`, with a Unicode minus sign."""
    return Number(float(value), format(value, format_spec).replace("-", "−"), best)


def mark_best(values: Sequence[float | None], *, lowest: bool, digits: int = 3) -> list[Cell]:
    """Return `values` as cells. If there are several, those that round to the best are marked."""
    rounded = [round(value, digits) for value in values if value is not None]
    best = (min if lowest else max)(rounded) if len(rounded) > 1 else None
    spec = f".{digits}f"
    return [
        None if value is None else make_number_cell(value, spec, best=round(value, digits) == best)
        for value in values
    ]


def _mark_run(cell: Cell, results: BenchmarkResults, dataset: str, method: str) -> Cell:
    return _mark_overlap((dataset, method) in results.training_overlaps, cell)


def _mark_overlap(has_overlap: bool, cell: Cell) -> Cell:
    return replace(cell, has_overlap=True) if has_overlap and isinstance(cell, Number) else cell


def _build_origin_rows(
    scores: Mapping[str, ScoreTable], keys: list[_Key], origin: str, overlaps: Collection[_Key] = ()
) -> list[list[Cell]]:
    rows: list[list[Cell]] = []
    for method, values in scores.items():
        numbers = {key: make_number_cell(values[key]) for key in keys if key in values}
        if numbers:
            cells = [_mark_overlap((key[0], method) in overlaps, numbers.get(key)) for key in keys]
            rows.append([method, origin, *cells])
    return rows


def make_columns(*headings: str) -> list[Column]:
    return [Column(heading) for heading in headings]


def transpose_cells(columns: Sequence[Sequence[Cell]]) -> list[list[Cell]]:
    """Return the rows of a table from its `columns`."""
    return [list(row) for row in zip(*columns, strict=True)]
