"""Finds the best method at a score, and tests whether its lead is significant."""

from collections.abc import Mapping
from enum import Enum

import numpy as np

ALPHA = 0.05
TOLERANCE = 1e-12  # Smaller differences are rounding errors.


class Lead(Enum):
    """The status of the best method: its mark in the table, and what that means."""

    CLEAR = "*", "a significant lead"
    NOISE = "†", "a lead that is not significant"
    UNTESTED = "‡", "a lead that cannot be tested over seeds"
    TIE = "=", "a tie"

    def __init__(self, mark: str, meaning: str) -> None:
        self.mark, self.meaning = mark, meaning


def find_best(scores: Mapping[str, Mapping[int, float]], lower_is_better: bool) -> dict[str, Lead]:
    """Returns the best of two or more methods, or all that tie, given scores by method and seed."""
    if len(scores) < 2:
        return {}
    sign = -1 if lower_is_better else 1
    signed = {name: {s: sign * v for s, v in by_seed.items()} for name, by_seed in scores.items()}
    means = {name: np.mean(list(by_seed.values())) for name, by_seed in signed.items()}
    best = [name for name, mean in means.items() if mean >= max(means.values()) - TOLERANCE]
    if len(best) > 1:
        return dict.fromkeys(best, Lead.TIE)
    winner = signed.pop(best[0])
    # The lead must hold against every other method, so multiple tests need no correction.
    leads = {_paired_test(winner, other) for other in signed.values()}
    weakest = next(lead for lead in (Lead.NOISE, Lead.UNTESTED, Lead.CLEAR) if lead in leads)
    return {best[0]: weakest}


def _paired_test(best: Mapping[int, float], other: Mapping[int, float]) -> Lead:
    from scipy.special import stdtr  # Importing scipy.stats would take a second.

    differences = [best[seed] - other[seed] for seed in best if seed in other]
    if len(differences) < 2 or np.ptp(differences) < TOLERANCE:
        return Lead.UNTESTED
    t = np.mean(differences) / np.std(differences, ddof=1) * np.sqrt(len(differences))
    p_value = 2 * stdtr(len(differences) - 1, -abs(t))
    return Lead.CLEAR if p_value < ALPHA and t > 0 else Lead.NOISE
