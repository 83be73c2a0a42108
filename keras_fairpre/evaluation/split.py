"""Hold out rows for a fit's check."""

import numpy as np

from keras_fairpre.errors import InputError
from keras_fairpre.evaluation.fairness import FairnessEvaluator
from keras_fairpre.metrics.barycenter import compute_fair_scores
from keras_fairpre.schema import (
    EncodedTable,
    PreparedTable,
    compute_design_effect,
    shuffle_individuals,
)
from keras_fairpre.settings import Settings
from keras_fairpre.settings.criteria import Independence

FOLD_COUNT = 5
_MAX_HELD_OUT_ROWS = 50_000
_NOTABLE_INDIVIDUAL_SHARE = 0.9
# Noise up to these sizes excuses no gap or ratio, when the fit decides whether to convert at all.
_UNEXCUSED_GAP_NOISE, _UNEXCUSED_RATIO_ERROR = 0.015, 0.03


class Split:
    """The labelled rows in a seeded order: `train` for everything, `held_out` for the check alone.

    All rows of one individual are on one side, unless the split is by time.

    Args:
        prepared: The table.
        settings: The seed and the goals.
        fold: The index of the fifth to hold out.
    """

    def __init__(self, prepared: PreparedTable, settings: Settings, fold: int = 0) -> None:
        table, individuals = prepared.rows, prepared.individuals
        self.prepared, self.schema, self.settings = prepared, table.schema, settings
        usable = np.flatnonzero(table.is_usable)
        self.unused_row_count = len(table) - len(usable)
        rows = usable[shuffle_individuals(individuals[usable], settings.seed)]
        ordered, fold_size = individuals[rows], max(1, len(rows) // FOLD_COUNT)
        self.notes: list[str] = []
        if prepared.times is None:
            _, starts, inverse = np.unique(ordered, return_index=True, return_inverse=True)
            is_held_out = starts[inverse] // min(fold_size, _MAX_HELD_OUT_ROWS) == fold
        else:
            is_held_out = mask_latest_rows(prepared.times[rows], fold_size, settings)
            self.notes.append(f"The held-out rows are the latest by {settings.time_column!r}.")
        self.held_out_rows, self.train_rows = rows[is_held_out], rows[~is_held_out]
        self.held_out, self.train = table[self.held_out_rows], table[self.train_rows]
        self.individuals = individuals[np.r_[self.held_out_rows, self.train_rows]]
        self.design_effect = max(1.0, compute_design_effect(ordered))
        self.fairness = self.create_fairness_evaluator(self.held_out)
        if (count := len(np.unique(ordered))) < _NOTABLE_INDIVIDUAL_SHARE * len(rows):
            scope = "" if settings.time_column else " None is on both sides of the split."
            self.notes.append(
                f"The {len(rows):,} rows are copies or repeated records of about {count:,} "
                f"individuals, and the intervals allow for that.{scope}"
            )

    @property
    def subgroup_counts(self) -> np.ndarray:
        """The training rows of each subgroup, [strata, groups], as a sample without weights."""
        criterion, weights = self.settings.get_criterion(), self.train.sample_weight
        shape = self.schema.count_strata(criterion), len(self.schema.groups.combinations)
        counts = np.bincount(self.train.get_subgroups(criterion), weights, np.prod(shape))
        scale = 1 if weights is None else weights.sum() / np.square(weights).sum()
        return np.asarray(scale * counts).reshape(shape)

    def create_fairness_evaluator(self, rows: EncodedTable) -> FairnessEvaluator:
        """The evaluator of scores for some of the table's `rows`."""
        return FairnessEvaluator(rows, self.settings, self.design_effect)

    def meets_goals(self, scores: np.ndarray, rows: EncodedTable) -> bool:
        """Whether `scores` meet every goal, beyond what noise adds to small groups."""
        fairness, settings = self.create_fairness_evaluator(rows), self.settings
        goals = [(fairness.compute_gaps(scores), settings.max_gap)]
        if settings.max_overall_gap is not None:
            goals.append((fairness.compute_overall_gaps(scores), settings.max_overall_gap))
        misses = [p.gap - (p.noise - _UNEXCUSED_GAP_NOISE).clip(0) > goal for p, goal in goals]
        if settings.has_ratio_goal:
            ratios = fairness.compute_ratios(scores)
            allowance = np.exp(2 * (ratios.error - _UNEXCUSED_RATIO_ERROR).clip(0))
            misses.append(ratios.ratio * allowance < settings.min_impact_ratio)
        return not np.concatenate(misses).any()


def move_to_parity(scores: np.ndarray, rows: EncodedTable) -> np.ndarray:
    """The nearest scores that are independent of the group, within any legitimate factors."""
    strata = rows.get_strata(Independence())
    return compute_fair_scores(scores, rows.groups, strata, rows.sample_weight)


def mask_latest_rows(times: np.ndarray, row_count: float, settings: Settings) -> np.ndarray:
    """About `row_count` of the latest rows. Rows of one time are on one side."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < 2:
        raise InputError(
            f"`time_column` needs two different times, and {settings.time_column!r} has one."
        )
    later_counts = len(times) - np.cumsum(counts)[:-1]
    return np.asarray(times > distinct[np.abs(np.log(later_counts / row_count)).argmin()])
