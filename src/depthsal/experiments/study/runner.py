"""A study's directory, and the steps that take each run from a recipe to its scores.

Every step writes its result atomically, and is skipped if that result exists. A study can therefore
be killed at any point, and several processes can each execute different runs.
"""

from functools import partial
from pathlib import Path

import numpy as np

from depthsal.errors import UsageError
from depthsal.evaluation import Scores, mae, per_picture, score
from depthsal.evaluation.scores import average_scores
from depthsal.experiments.study import records
from depthsal.experiments.study.papers import PaperName
from depthsal.experiments.study.records import (
    STORED_METRICS,
    STUDY_FILE,
    DatasetIdentity,
    DatasetScores,
    RunScores,
    StudySpec,
)
from depthsal.experiments.study.split import Split
from depthsal.ops.resize import resize
from depthsal.parallel import ProgressReporter, map_in_threads
from depthsal.predictor import Predictor
from depthsal.training.checkpoint import CHECKPOINT_FILENAME, Checkpoint
from depthsal.training.data import MaskDataset
from depthsal.training.exporting import export_checkpoint
from depthsal.training.loop import train
from depthsal.training.recipe import RUNTIME_KEYS, Recipe


class Study:
    """A study in `directory`, which must be empty or contain it. Construction writes nothing."""

    def __init__(self, directory: Path, paper: PaperName, recipe: Recipe, split: Split) -> None:
        self.directory, self.split = directory, split
        self.spec = StudySpec(
            paper=paper,
            recipe=Recipe(**recipe.model_dump(exclude=RUNTIME_KEYS)),
            training=[DatasetIdentity.from_dataset(dataset) for dataset in split.training],
            tests=[DatasetIdentity.from_dataset(dataset) for dataset in split.tests],
            warnings=split.warnings,
        )
        self.spec_path = spec_path = directory / STUDY_FILE
        stored = StudySpec.read(spec_path) if spec_path.is_file() else None
        self.is_initialized = stored == self.spec  # if so, this data was validated for this study
        if stored:
            self._validate_same_training(stored)
        elif directory.exists() and (directory.is_file() or any(directory.glob("[!.]*"))):
            raise UsageError(f"{directory} is in use; choose a new or empty study directory")

    def is_scored(self, run: str) -> bool:
        """Return whether `run` has scores on every test set."""
        scores = self._read_scores(run)
        return all(scores.find_scores(identity) for identity in self.spec.tests)

    def get_remaining_fraction(self, run: str) -> float:
        """Return the fraction of the training steps of `run` that remain, in [0, 1]."""
        if self._get_model_path(run).exists():
            return 0
        checkpoint = self._get_run_directory(run) / CHECKPOINT_FILENAME
        step = Checkpoint.read(checkpoint).info.update if checkpoint.exists() else 0
        return 1 - step / self.spec.recipe.updates

    def execute_run(
        self, run: str, recipe: Recipe, device: str, progress: ProgressReporter
    ) -> bool:
        """Train, export and score `run`. Return False if `recipe.minutes` elapse first."""
        directory, model = self._get_run_directory(run), self._get_model_path(run)
        if self.get_remaining_fraction(run):
            resume = (directory / CHECKPOINT_FILENAME).exists()
            info = train(recipe, self.split.training, directory, resume=resume)
            if info.update < recipe.updates:
                return False
        if not model.exists():
            export_checkpoint(Checkpoint.read(directory), model)
        predictor, scores = Predictor(model, threads=1, device=device), self._read_scores(run)
        for dataset, identity in zip(self.split.tests, self.spec.tests, strict=True):
            if not scores.find_scores(identity):
                scores.sets.append(score_dataset(predictor, dataset, progress))
                scores.write(records.get_scores_path(self.directory, run))
        return True

    def _get_run_directory(self, run: str) -> Path:
        return self.directory / "runs" / run

    def _get_model_path(self, run: str) -> Path:
        return self.directory / "models" / f"{run}.onnx"

    def _read_scores(self, run: str) -> RunScores:
        path = records.get_scores_path(self.directory, run)
        return RunScores.read(path) if path.exists() else RunScores()

    def _validate_same_training(self, stored: StudySpec) -> None:
        changes = stored.recipe.describe_changes(self.spec.recipe)
        if stored.training != self.spec.training:
            changes.append(f"it trains on {', '.join(map(str, stored.training))}")
        if changes:
            raise UsageError(
                f"{self.directory} contains another study: {'; '.join(changes)}. "
                "Choose another directory"
            )


def score_dataset(
    predictor: Predictor, dataset: MaskDataset, progress: ProgressReporter
) -> DatasetScores:
    """Score the final map and the side outputs of `predictor` on every image of `dataset`."""
    count = len(dataset.samples)
    results = map_in_threads(partial(_score_sample, predictor, dataset), range(count))
    scores, side_errors = zip(*progress(results, f"Scoring on {dataset.name}", count), strict=True)
    curves = average_scores(scores).curves._asdict()
    return DatasetScores(
        dataset=DatasetIdentity.from_dataset(dataset),
        names=[sample.name for sample in dataset.samples],
        per_image={metric: per_picture(scores, metric).tolist() for metric in STORED_METRICS},
        side_mae=np.mean(side_errors, axis=0).tolist(),
        curves={name: values.tolist() for name, values in curves.items()},
    )


def _score_sample(
    predictor: Predictor, dataset: MaskDataset, index: int
) -> tuple[Scores, list[float]]:
    scene, mask = dataset.read(index)
    maps = predictor.predict_scene(scene).maps
    final, *side_outputs = (
        resize(maps[name].clip(0, 1), mask.shape)
        for name in predictor.outputs
        if name == "saliency" or name.startswith("side_")
    )
    scores = score(final, mask, weighted_f=False, boundary_f=False)
    return scores, [mae(output, mask) for output in side_outputs]
