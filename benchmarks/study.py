"""Update the generated tables of each lite study's README from the study's stored scores.

python benchmarks/study.py
"""

from dataclasses import replace
from pathlib import Path

from doc_tables import update_page

from depthsal.evaluation.report.formats import Table
from depthsal.experiments.study.report import StudyReport

STUDIES_DIRECTORY = Path(__file__).parents[1] / "studies"
PAGES = {paper: STUDIES_DIRECTORY / f"{paper}-lite" / "README.md" for paper in ("icnet", "cpfp")}


def build_study_tables(paper: str) -> list[Table]:
    report = StudyReport(PAGES[paper].parent)
    tables = (
        report.build_effects_table(),
        report.build_deviations_table(),
        report.build_scores_table(),
        report.build_side_output_table(),
    )
    return [replace(table, key=f"{paper}-{table.key}") for table in tables if table.rows]


if __name__ == "__main__":
    for paper, page_path in PAGES.items():
        update_page(page_path, build_study_tables(paper))
