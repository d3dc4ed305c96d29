"""Each paper's ablations and metrics, and the training runs that reproduce them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from depthsal.errors import UsageError
from depthsal.networks.variants import CPFP_ABLATIONS, ICNET_ABLATIONS
from depthsal.training.recipe import Recipe

PaperName = Literal["icnet", "cpfp"]
FULL_MODEL = "full"


@dataclass(frozen=True)
class Ablation:
    """One row of a paper's ablation table."""

    label: str
    overrides: dict[str, object] | None = None  # recipe keys; None selects a variant by name


@dataclass(frozen=True)
class Paper:
    """A paper's ablations, metrics and published tables."""

    title: str
    full_label: str
    ablations: dict[str, Ablation]
    metrics: tuple[str, ...]  # the columns of its tables
    primary_metric: str  # the one metric that is tested, fixed so that none is chosen post hoc
    comparison_table: str  # a key of `protocols.COMPARISON_TABLES`
    ablation_table: str  # a key of `protocols.ABLATION_TABLES`

    @property
    def labels(self) -> dict[str, str]:
        """Each run's label in the paper's table, by the run's name."""
        return {FULL_MODEL: self.full_label} | {name: a.label for name, a in self.ablations.items()}


PAPERS: dict[PaperName, Paper] = {
    "icnet": Paper(
        "ICNet",
        "ICNet",
        {name: Ablation(f"ICNet {label}") for name, (label, *_) in ICNET_ABLATIONS.items()},
        ("s_measure", "max_f", "max_e", "mae"),
        "s_measure",
        "icnet-table1",
        "icnet-table3",
    ),
    "cpfp": Paper(
        "CPFP",
        "B+C+FP",
        {name: Ablation(label) for name, (label, *_) in CPFP_ABLATIONS.items()}
        | {"no-contrast-loss": Ablation("B+C+FP, no contrast loss", {"contrast_weight": 0.0})},
        ("s_measure", "mean_f", "max_f", "mae"),
        "max_f",
        "cpfp-table1",
        "cpfp-table2",
    ),
}


def plan_runs(
    paper: Paper, recipe: Recipe, seeds: int, ablation_seeds: int = 1, only: Sequence[str] = ()
) -> dict[str, Recipe]:
    """Return each run's recipe by name: the full model and its ablations, then further seeds."""
    variants: dict[str, dict[str, object]] = {FULL_MODEL: {}}
    for name, ablation in paper.ablations.items():
        variants[name] = ablation.overrides or {"model": f"{recipe.model}-{name}"}
    runs = {
        f"{name}-{n + 1}" if n else name: recipe.model_copy(
            update=overrides | {"seed": recipe.seed + n}
        )
        for n in range(max(seeds, ablation_seeds))
        for name, overrides in variants.items()
        if n < (seeds if name == FULL_MODEL else ablation_seeds)
    }
    if unknown := [name for name in only if name not in runs]:
        raise UsageError(f"there is no run '{unknown[0]}'; --only takes {', '.join(runs)}")
    return {name: run for name, run in runs.items() if name in only or not only}


def parse_run_name(run: str) -> tuple[str, int]:
    """Return the variant and the 1-based seed number in the name `run`.

    >>> parse_run_name("b-c"), parse_run_name("b-c-2")
    (('b-c', 1), ('b-c', 2))
    """
    variant, _, seed = run.rpartition("-")
    return (variant, int(seed)) if seed.isdigit() else (run, 1)
