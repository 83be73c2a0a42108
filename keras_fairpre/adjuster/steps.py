"""The sequence of corrections, as a table of each intersection's quantiles after each step.

Every step is monotone within an intersection, so it preserves a score's rank there. A `table` has
shape [intersections, quantiles], `shares` [intersections], and `intersections` holds value codes,
of shape [intersections, attributes].
"""

from bisect import bisect_left
from functools import cache
from typing import NamedTuple

import numpy as np

from keras_fairpre.metrics import barycenter
from keras_fairpre.metrics.barycenter import interpolate_linearly, split_rows
from keras_fairpre.metrics.ratios import compute_selection_rates, list_selection_rates

MIDPOINT = 0.5  # the tie breaker that leaves ties unsplit
_EPSILON_STEPS = 128  # a grid, so that the last bits of a sum seldom change the choice


class RatioGoal(NamedTuple):
    """An impact ratio to hold among the highest scores times each of `signs`."""

    min_ratio: float
    min_selection_rate: float
    signs: tuple[int, ...]


def compute_mixture_quantiles(table: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the quantiles of the mixture of the rows of `table`, weighted by `shares`."""
    if (table == table[0]).all():
        return np.asarray(table[0])
    quantile_count = table.shape[1]
    return barycenter.compute_quantiles(
        table.ravel(), shares.repeat(quantile_count), quantile_count
    )


def append_rare_groups(
    table: np.ndarray, shares: np.ndarray, intersections: np.ndarray, rare_groups: np.ndarray
) -> np.ndarray:
    """Append the mean of its parents' quantiles for each row of codes in `rare_groups`.

    The parent for a value that no intersection has is the mixture of all intersections.
    """

    @cache
    def compute_parent_quantiles(attribute: int, code: int) -> np.ndarray:
        is_member = intersections[:, attribute] == code
        members = is_member if is_member.any() else slice(None)
        return compute_mixture_quantiles(table[members], shares[members])

    rows = [
        np.mean([compute_parent_quantiles(*pair) for pair in enumerate(codes)], 0)
        for codes in rare_groups.tolist()
    ]
    return np.vstack([table, *rows])


def compute_step_tables(
    table: np.ndarray,
    shares: np.ndarray,
    intersections: np.ndarray,
    order: list[int],
    epsilons: list[float],
    is_marginal: bool,
) -> list[np.ndarray]:
    """Return the table after correcting each attribute in `order`, given `epsilons` by attribute.

    A joint step corrects an attribute within each combination of the later ones, so that the
    sequence ends at the barycenter of all intersections. A marginal step ignores the others.
    """
    step_tables = []
    for index, attribute in enumerate(order):
        later_attributes = [] if is_marginal else order[index + 1 :]
        sources, targets = np.empty_like(table), np.empty_like(table)
        for members in _split_by_values(intersections[:, [attribute, *later_attributes]]):
            sources[members] = compute_mixture_quantiles(table[members], shares[members])
        for members in _split_by_values(intersections[:, later_attributes]):
            targets[members] = np.average(sources[members], 0, shares[members])
        corrected = [
            transport_scores(row, source, [target], _spread_ties(row), interpolate_linearly)[0]
            for row, source, target in zip(table, sources, targets, strict=True)
        ]
        table = epsilons[attribute] * table + (1 - epsilons[attribute]) * np.array(corrected)
        step_tables.append(table)
    return step_tables


def compute_partial_repair(
    table: np.ndarray,
    shares: np.ndarray,
    intersections: np.ndarray,
    order: list[int],
    is_marginal: bool,
    goal: RatioGoal,
) -> list[np.ndarray]:
    """Return `compute_step_tables` for the largest epsilon that meets `goal`, or else for 0."""
    groups, weights = np.indices(table.shape)[0].ravel(), shares.repeat(table.shape[1])
    rates = list_selection_rates(goal.min_selection_rate)

    def compute_tables(step: int) -> list[np.ndarray]:
        epsilons = [step / _EPSILON_STEPS] * len(order)
        return compute_step_tables(table, shares, intersections, order, epsilons, is_marginal)

    def misses_goal(step: int) -> bool:
        scores = compute_tables(step)[-1].ravel()
        by_group = np.vstack(
            [compute_selection_rates(s * scores, groups, weights, rates) for s in goal.signs]
        )
        return bool((by_group.min(1) < goal.min_ratio * by_group.max(1)).any())

    return compute_tables(bisect_left(range(1, _EPSILON_STEPS + 1), True, key=misses_goal))


def transport_scores(
    scores: np.ndarray,
    source: np.ndarray,
    targets: list[np.ndarray],
    tie_breakers: np.ndarray,
    interpolate: barycenter.Interpolator = np.interp,
) -> list[np.ndarray]:
    """Map `scores` from their rank among the quantiles `source` to that rank in each of `targets`.

    A score outside the range of `source` keeps its distance from the range. The default
    `interpolate` is faster, and suits results that are not ranked again.
    """
    order = np.argsort(scores)  # a search is several times as fast for ascending values
    ranks = barycenter.compute_ranks(source, scores[order], tie_breakers[order], interpolate)
    quantile_ranks = barycenter.create_rank_grid(len(source))
    overshoot = scores - scores.clip(source[0], source[-1])
    results = np.empty((len(targets), len(scores)))
    for result, target in zip(results, targets, strict=True):
        result[order] = interpolate(ranks, quantile_ranks, target)
    return list(results + overshoot)


def _split_by_values(codes: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each distinct row of `codes`."""
    if codes.shape[1] == 0:
        return [np.arange(len(codes))]
    return split_rows(np.unique(codes, axis=0, return_inverse=True)[1].ravel())


def _spread_ties(quantiles: np.ndarray) -> np.ndarray:
    """Return each quantile's position, from 0 to 1, among those that equal it."""
    first = np.searchsorted(quantiles, quantiles, "left")
    span = np.searchsorted(quantiles, quantiles, "right") - first - 1
    return np.where(span > 0, (np.arange(len(quantiles)) - first) / span.clip(1), MIDPOINT)
