"""Toward which scores images shift at decision time, and how far."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from keras_fairpre.evaluation.fairness import FairnessEvaluator
from keras_fairpre.images.evaluator import ImageEvaluator
from keras_fairpre.metrics.barycenter import move_to_barycenter
from keras_fairpre.schema import EncodedTable
from keras_fairpre.settings.criteria import Independence

_ROWS_PER_SUBGROUP = 1500
_MAX_MOVE = 6.0  # of a logit
_STRENGTHS = np.linspace(0, 4, 81)
_GOAL_SHARE = 0.6  # of `max_gap` and of the ratio's slack, since other networks respond otherwise


def select_balanced_rows(
    rows: EncodedTable, evaluator: ImageEvaluator
) -> tuple[np.ndarray, FairnessEvaluator]:
    """The indices of the first rows of each subgroup, and an evaluator that weights them as all."""
    subgroups = rows.get_subgroups(evaluator.settings.get_criterion())
    counts = np.bincount(subgroups)
    ranks = np.argsort(np.argsort(subgroups, stable=True)) - (np.cumsum(counts) - counts)[subgroups]
    indices = np.flatnonzero(ranks < _ROWS_PER_SUBGROUP)
    weights = (counts / _ROWS_PER_SUBGROUP).clip(1)[subgroups[indices]]
    return indices, evaluator.create_fairness_evaluator(replace(rows[indices], weights=weights))


def compute_fair_logits(
    logits: np.ndarray, rows: EncodedTable, evaluator: ImageEvaluator
) -> np.ndarray:
    """The nearest logits, [rows, outputs], that are a function of the group and the logit.

    Where groups are compared within labels, each subgroup counts alike, so that they then agree.
    """
    criterion = evaluator.settings.get_criterion()
    subgroups, weights = rows.get_subgroups(criterion), np.ones(len(rows))
    if not criterion.equalizes_rates:
        is_compared = rows.get_compared_strata(criterion) >= 0
        weights = np.bincount(rows.groups)[rows.groups] / np.bincount(subgroups)[subgroups]
        weights *= np.where(is_compared, 1, 1e-6)
    moved = move_to_barycenter(logits, rows.groups, rows.get_strata(Independence()), weights)
    return logits + (moved - logits).clip(-_MAX_MOVE, _MAX_MOVE)


def choose_strength(
    score_images: Callable[[float], np.ndarray], original: np.ndarray, fairness: FairnessEvaluator
) -> float:
    """The least factor of the shift that meets the goals, or the best. Logits are nearly linear in it.

    Args:
        score_images: From a factor to a network's logits for the rows of `fairness`.
        original: Its logits at the factor 0.
        fairness: The goals and the rows.
    """
    settings, strength = fairness.settings, 1.0
    min_ratio = (1 - _GOAL_SHARE * (1 - settings.min_impact_ratio)) * settings.has_ratio_goal
    for _ in range(2):
        slopes, misses = (score_images(strength) - original) / strength, []
        for logits in (original + factor * slopes for factor in _STRENGTHS):
            miss = measure_excess(fairness, logits) - _GOAL_SHARE * settings.max_gap
            if min_ratio and len((ratios := fairness.compute_ratios(logits)).ratio):
                shortfalls = min_ratio - ratios.ratio * np.exp(ratios.error)
                miss = max(miss, (shortfalls * ratios.selection_rate).max())
            misses.append(miss)
            if miss <= 0:
                break
        strength = max(float(_STRENGTHS[np.argmin(misses)]), _STRENGTHS[1])
    return strength


def measure_excess(fairness: FairnessEvaluator, logits: np.ndarray) -> float:
    """The largest gap, less what noise adds to a small subgroup's."""
    pairs = fairness.compute_gaps(logits)
    return float(np.nan_to_num(pairs.gap - (pairs.noise - 0.03).clip(0)).max())
