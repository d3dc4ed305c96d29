import numpy as np
import pytest
from scipy import stats

from depthsal.errors import DepthsalError
from depthsal.evaluation import ave_ranking, paired_t_test
from depthsal.evaluation.comparison import compute_critical_t, compute_two_sided_p
from depthsal.evaluation.protocols import read_published_scores


def test_ave_ranking_ties_share_lowest_rank_and_lower_mae_wins():
    table = {name: {("set", "mae"): v} for name, v in zip("abcd", [1, 2, 2, 3], strict=True)}
    assert ave_ranking(table) == {"a": 1, "b": 2, "c": 2, "d": 4}


def test_ave_ranking_uses_only_common_keys():
    table = {"a": {("x", "max_f"): 0.9, ("y", "max_f"): 0.1}, "b": {("x", "max_f"): 0.8}}
    assert ave_ranking(table) == {"a": 1, "b": 2}


def test_ave_ranking_reproduces_icnet_table():
    """The paper states no rule for ties, so some published ranks are only approximated."""
    table = read_published_scores("icnet-table1")
    published = {method: scores.pop(("all", "ave_ranking")) for method, scores in table.items()}
    ranks = ave_ranking(table)
    assert (ranks["ICNet"], ranks["D3Net"]) == (1.25, 2.5)
    assert sum(ranks[method] == published[method] for method in table) == 9
    assert ranks == pytest.approx(published, abs=0.15 + 1e-9)


@pytest.mark.parametrize("dof", [1, 2, 3, 15, 100, 5_000, 1_000_000])
def test_t_distribution_matches_scipy(dof):
    assert compute_critical_t(0.05, dof) == pytest.approx(stats.t.ppf(0.975, dof), rel=1e-9)
    for t in (0, -0.3, 1.9, 8, 30, np.inf):
        expected = 2 * stats.t.sf(abs(t), dof)
        assert compute_two_sided_p(t, dof) == pytest.approx(expected, rel=1e-7, abs=0)


def test_paired_t_test_matches_scipy():
    first, second = np.random.default_rng(0).random((2, 9))
    expected, test = stats.ttest_rel(first, second), paired_t_test(first, second)
    assert (test.t, test.p, test.low, test.high) == pytest.approx(
        (expected.statistic, expected.pvalue, *expected.confidence_interval())
    )


def test_paired_t_test_handles_zero_variance():
    same, lower = paired_t_test([1, 2], [1, 2]), paired_t_test([1, 2], [2, 3])
    assert (same.t, same.p, same.low, same.high) == (0, 1, 0, 0)
    assert (lower.p, lower.low, lower.high) == (0, -1, -1)


@pytest.mark.parametrize("pair", [([1], [2]), ([1, 2, 3], [1])])
def test_paired_t_test_rejects_too_few_or_unpaired_scores(pair):
    with pytest.raises(DepthsalError, match="two images"):
        paired_t_test(*pair)
