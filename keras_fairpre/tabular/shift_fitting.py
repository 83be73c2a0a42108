"""Fit a `QuantileShift`: its map in closed form, and its strength by retrained models."""

import numpy as np

from keras_fairpre.evaluation.downstream_evaluator import MAX_STEERING_ROWS, DownstreamEvaluator
from keras_fairpre.schema import NumberColumn, count_individuals
from keras_fairpre.schema.shift_selection import is_shift_allowed
from keras_fairpre.tabular.quantile_shift import QuantileShift, find_distinct_rows
from keras_fairpre.tabular.shift_map import (
    GroupSample,
    ShiftMap,
    correct_shift_map,
    estimate_shift_map,
)

_MIN_RESOLUTION = 0.3
_MARGIN_SHARE, _MAX_MARGIN = 0.4, 0.02  # under the goal, to allow for sampling error
_GAP_PER_RATIO = 0.25  # shifted normal scores with a gap g have a ratio near 1 - g / this
# Trees tell groups apart by the joint shape of many columns, which noise blurs.
_NOISE_BY_ROUND = (0.4, 0.7, 0.7, 0.7)
_MIN_NOISE = 0.04  # or a forest finds the moved group by a near-exact relation that it breaks
# Identical rows move together, so a result that few kinds of row reach tells their group. On a
# grid of normal scores, many kinds share each result.
_MAX_DISTINCT_SHARE, _GRID_STEPS = 0.8, (0.5, 0.75, 1.0)
_MAX_REMAINING_SHARE = 0.35  # of the gap; with more after the rounds, other columns carry it


def fit_shift(
    shift: QuantileShift, evaluator: DownstreamEvaluator
) -> tuple[DownstreamEvaluator, bool]:
    """Fit `shift` to the training rows.

    Returns:
        The evaluator of the shifted training rows, and whether no cell needs replacing as well.
    """
    settings, schema = evaluator.settings, evaluator.schema
    is_shifted = np.array([is_shift_allowed(c.name, settings) for c in schema.shifted_columns])
    identity = ShiftMap(*(np.zeros(variable.shape) for variable in shift.parameters))
    if not is_shifted.any():  # a refit has new limits, and must not keep the earlier shift
        shift.assign_map(identity)
        return evaluator, False
    rows = evaluator.train[:MAX_STEERING_ROWS]
    shift.guard.fit(rows, shift.table.number_edges)
    individuals = evaluator.individuals[len(evaluator.held_out) :][:MAX_STEERING_ROWS]
    sizes = count_individuals(rows.groups, individuals, len(schema.groups.combinations))
    sample = GroupSample(rows.groups, rows.weights, sizes)
    full = estimate_shift_map(
        np.where(is_shifted, shift.compute_scores(rows), np.nan), sample, shift.rank
    )
    # A value that many rows hold hides part of a group's offset, but needs the whole to move.
    offsets = full.offsets / shift.table.resolutions.clip(_MIN_RESOLUTION)
    full = full._replace(offsets=offsets, noise=_MIN_NOISE * is_shifted)

    def apply_map(shift_map: ShiftMap) -> DownstreamEvaluator:
        shift.assign_map(shift_map)
        return evaluator.replace_train(shift.convert_rows(evaluator.train))

    if (shifted := apply_map(full)).is_already_fair():
        return apply_map(full.scale(_choose_strength(evaluator, shifted))), True
    if len(find_distinct_rows(rows)[0]) < _MAX_DISTINCT_SHARE * len(rows):
        is_number = is_shifted & [isinstance(c, NumberColumn) for c in schema.shifted_columns]
        for step in _GRID_STEPS:
            if (rounded := apply_map(full._replace(grid_step=step * is_number))).is_already_fair():
                return rounded, True
        shift.assign_map(full)
    if set(schema.shifted_levels).isdisjoint(schema.unused_names):  # the networks read them all
        return shifted, False
    # A model can read the group from how shifted columns differ from related ones that stay.
    if shifted.measure_training_gap() > evaluator.measure_training_gap():
        shift.assign_map(identity)
        evaluator.notes.append("The shift widened the gap, so it was discarded: no column shifts.")
        return evaluator, False
    corrected = full
    for noise in _NOISE_BY_ROUND:
        model_scores, rows = shifted.cross_fitted_scores
        corrected = correct_shift_map(corrected, shift.compute_scores(rows), sample, model_scores)
        if (shifted := apply_map(corrected._replace(noise=noise * is_shifted))).is_already_fair():
            return shifted, True
    if shifted.measure_training_gap() < _MAX_REMAINING_SHARE * evaluator.measure_training_gap():
        return shifted, True
    return apply_map(full), False


def _choose_strength(original: DownstreamEvaluator, shifted: DownstreamEvaluator) -> float:
    """The share of the full shift that meets the goals. The gap is nearly linear in it."""
    settings = original.settings
    ratio_gap = _GAP_PER_RATIO * (1 - settings.min_impact_ratio) if settings.has_ratio_goal else 1
    before, after = (split.measure_training_gap(False) for split in (original, shifted))
    goal = min(settings.max_gap, ratio_gap)
    excess, removed = before - goal + min(_MARGIN_SHARE * goal, _MAX_MARGIN), before - after
    return excess / removed if 0 < excess < removed else 1.0
