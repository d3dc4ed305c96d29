"""The measured effect of an ablation, and its classification against the published effect."""

from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike

from depthsal.evaluation.comparison import paired_t_test

type Verdict = Literal["agrees", "disagrees", "does not hold", "too small to tell"]


@dataclass(frozen=True)
class AblationEffect:
    """The ablation's score minus the full model's, with its 95% confidence interval."""

    difference: float
    low: float
    high: float

    def classify(self, published: float | None) -> Verdict:
        """Test both papers' claim that an ablation scores lower, by the `published` difference."""
        if self.high < 0:
            return "agrees"
        if self.low > 0:
            return "disagrees"
        ruled_out = published is not None and published < self.low
        return "does not hold" if ruled_out else "too small to tell"


def estimate_effect(ablated: ArrayLike, full: ArrayLike) -> AblationEffect:
    """Compare `ablated` with `full`, each (seeds, images) of scores where higher is better."""
    test = paired_t_test(ablated, full)
    return AblationEffect(test.difference, test.low, test.high)
