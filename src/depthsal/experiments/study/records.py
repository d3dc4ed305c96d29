"""A study's stored specification and per-run scores, from which all its tables are generated."""

import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from depthsal.errors import DepthsalError
from depthsal.experiments.study.papers import PaperName
from depthsal.io.digests import make_key
from depthsal.io.writing.atomic import write_file
from depthsal.scene import Polarity
from depthsal.training.data import MaskDataset
from depthsal.training.recipe import Recipe

STUDY_FORMAT = 1
STUDY_FILE = "study.json"
SCORES_DIRECTORY = "scores"
STORED_METRICS = ("s_measure", "mean_f", "max_f", "max_e", "mae")
"""The metrics that either paper reports."""

Rounded = Annotated[float, AfterValidator(lambda value: round(value, 5))]


class _AliasedModel(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)  # JSON keeps aliases


class Record(_AliasedModel):
    """A JSON file with a format version."""

    format: int = STUDY_FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and validate `path`. Raise `DepthsalError` if it is invalid or of a newer format."""
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > STUDY_FORMAT:
                raise DepthsalError(f"{path} was written by a newer depthsal; please upgrade")
            return cls.model_validate(stored)
        except (KeyError, TypeError, ValueError) as error:
            raise DepthsalError(f"{path} is truncated, or is not from a depthsal study") from error

    def write(self, path: Path) -> None:
        """Write the record to `path` atomically."""
        write_file(f"{self.model_dump_json()}\n", path)


class DatasetIdentity(_AliasedModel):
    """Identifies a study's subset of a dataset, independently of where its files are."""

    name: str
    count: int
    polarity: Polarity | None = Field(alias="near")
    digest: str  # the hash of the sample names

    @classmethod
    def from_dataset(cls, dataset: MaskDataset) -> Self:
        names = [sample.name for sample in dataset.samples]
        digest = make_key(*names)[:16]
        return cls(name=dataset.name, count=len(names), polarity=dataset.polarity, digest=digest)

    def __str__(self) -> str:
        depth = f"near is {self.polarity}" if self.polarity else "simulated depth"
        return f"{self.name} ({self.count:,} images, {depth})"


class StudySpec(Record):
    """The settings and datasets that all runs of a study share."""

    paper: PaperName
    recipe: Recipe  # the recipe of the full model, without ablation
    training: list[DatasetIdentity]
    tests: list[DatasetIdentity]
    warnings: list[str] = Field(alias="gaps")  # missing or extra benchmark images


class DatasetScores(_AliasedModel):
    """The scores of one run on one test set."""

    dataset: DatasetIdentity = Field(alias="pictures")
    names: list[str]
    per_image: dict[str, list[Rounded]]  # scores by metric, in the order of `names`
    side_mae: list[Rounded]  # the MAE of each side output, coarsest first
    curves: dict[str, list[Rounded]]


class RunScores(Record):
    """One run's scores on each test set."""

    sets: list[DatasetScores] = []

    def find_scores(self, dataset: DatasetIdentity) -> DatasetScores | None:
        """Return the scores on `dataset`, or None if it has not been scored."""
        return next((scores for scores in self.sets if scores.dataset == dataset), None)


def get_scores_path(study_directory: Path, run: str) -> Path:
    return study_directory / SCORES_DIRECTORY / f"{run}.json"


def read_scores(study_directory: Path) -> dict[str, RunScores]:
    """Return the scores of each finished run in `study_directory`, keyed by run name."""
    paths = sorted((study_directory / SCORES_DIRECTORY).glob("[!.]*.json"))
    return {path.stem: RunScores.read(path) for path in paths}
