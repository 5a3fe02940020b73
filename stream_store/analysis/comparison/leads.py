"""Which method is the best at a score, and whether its lead is more than noise."""

from collections.abc import Mapping
from enum import Enum

import numpy as np

LEVEL = 0.05
ROUNDING = 1e-12  # a difference below this is none
BySeed = Mapping[int, float]


class Lead(Enum):
    """A mark in the table, and what it means."""

    CLEAR = "*", f"it beats every other ranked method (paired t-test over seeds, p < {LEVEL})"
    NOISE = "†", f"its lead is within noise (paired t-test over seeds, p of {LEVEL} or more)"
    UNTESTED = "‡", "its lead is untested, since it does not vary with the seed or has only one"
    TIE = "=", "it ties with another"

    def __init__(self, mark: str, meaning: str) -> None:
        self.mark, self.meaning = mark, meaning


def leaders(methods: Mapping[str, BySeed], lower_is_better: bool) -> dict[str, Lead]:
    """The best of two or more methods, or those that tie for it."""
    if len(methods) < 2:
        return {}
    sign = -1 if lower_is_better else 1
    signed = {name: {s: sign * v for s, v in own.items()} for name, own in methods.items()}
    means = {name: np.mean(list(own.values())) for name, own in signed.items()}
    best = [name for name, mean in means.items() if mean >= max(means.values()) - ROUNDING]
    if len(best) > 1:
        return dict.fromkeys(best, Lead.TIE)
    first = signed.pop(best[0])
    # It must pass against each of the others, so their number needs no correction.
    leads = {_lead(first, other) for other in signed.values()}
    return {best[0]: next(x for x in (Lead.NOISE, Lead.UNTESTED, Lead.CLEAR) if x in leads)}


def _lead(best: BySeed, other: BySeed) -> Lead:
    from scipy.stats import ttest_1samp

    differences = [best[seed] - other[seed] for seed in best if seed in other]
    if len(differences) < 2 or np.ptp(differences) < ROUNDING:
        return Lead.UNTESTED
    test = ttest_1samp(differences, 0)
    return Lead.CLEAR if test.pvalue < LEVEL and test.statistic > 0 else Lead.NOISE
