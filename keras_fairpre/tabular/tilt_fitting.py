"""Fit a `LabelTilt`: a plan in closed form, corrected by models that are retrained on its output."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from keras_fairpre.evaluation.downstream_evaluator import MAX_STEERING_ROWS, DownstreamEvaluator
from keras_fairpre.schema import EncodedTable
from keras_fairpre.tabular.blind_teacher import BlindTeacher
from keras_fairpre.tabular.label_tilt import MAX_WEIGHT, LabelTilt
from keras_fairpre.tabular.spec import TableSpec
from keras_fairpre.training.rank_planner import PlanConfig, RankPlanner

_CONFIGS = {
    "": PlanConfig(),  # a blind feature converter takes only the estimate
    "weights": PlanConfig(),
    # Forests and neighbours follow flips least, and gain most from less noisy labels.
    "labels": PlanConfig(goal_share=0.7, tail_spread=0.25, sharpness=1.7),
}
_HEADROOM = 0.94  # rows that the teacher did not train on flip a little more often


class BlindPlanning:
    """The teacher and the first plan, for a converter that never reads the group.

    Args:
        spec: The converter's.
        rows: Its training rows.

    Attributes:
        trade_off: What the goals are estimated to cost, as text.
    """

    def __init__(self, spec: TableSpec, rows: EncodedTable) -> None:
        self._teacher = BlindTeacher(spec, spec.schema.columns)
        step_count = None if spec.schema.mutable_names else spec.settings.steps
        estimates = self._teacher.fit(rows, step_count)
        self._probabilities, self._memberships = (
            values[:MAX_STEERING_ROWS] for values in estimates
        )
        self._planner = RankPlanner(
            rows[:MAX_STEERING_ROWS],
            spec.settings,
            self._probabilities[:, -self._teacher.output_count :],
            self._memberships,
            spec.constants.rank_threshold_count,
            _CONFIGS[spec.schema.tilt],
        )
        self.trade_off = self._planner.describe_trade_off()

    def fit_tilt(self, tilt: LabelTilt, evaluator: DownstreamEvaluator) -> None:
        """Fit `tilt`. The training rows of `evaluator` hold the features as they are converted."""
        planner, rows = (
            self._planner,
            evaluator.train[:MAX_STEERING_ROWS],
        )
        tilt.network.set_weights(self._teacher.network.get_weights())
        tilt.scale.assign(0)
        tilt.damping.assign(0)
        if evaluator.schema.mutable_names and evaluator.is_already_fair():
            return

        indices = count()

        def correct_plan(weights: Sequence[float]) -> None:
            for weight in weights:
                tilted = self._apply_plan(tilt, rows, evaluator)
                planner.correct(evaluator.compute_steering_scores(tilted, next(indices)), weight)

        correct_plan((weights := planner.config.correction_weights)[:2])
        if evaluator.schema.tilt == "weights" and planner.reset_if_stalled():
            tilt.damping.assign(1)
            correct_plan(weights[:2])
        correct_plan(weights[2:])
        self._apply_plan(tilt, rows, evaluator)

    def _apply_plan(
        self, tilt: LabelTilt, rows: EncodedTable, evaluator: DownstreamEvaluator
    ) -> EncodedTable:
        """Store the latest plan, scaled to its limit, and return `rows` as it converts them."""
        tilt.assign_plan(self._planner.plan)
        classes = self._teacher.encode_classes(rows.to_matrix())
        inputs = self._probabilities, self._memberships, classes
        if (frozen := tilt.freeze_tilt()).gives_weights:
            weights = np.ravel(frozen.compute_weights(*inputs))
            scale = min(1 / np.average(weights, weights=rows.weights), MAX_WEIGHT)
        else:
            share = np.sum(frozen.compute_flips(*inputs)) / len(rows)
            scale = min(1, _HEADROOM * evaluator.settings.max_label_change / max(share, 1e-9))
        tilt.scale.assign(scale)
        draws = np.random.default_rng(evaluator.settings.seed).random((len(rows), 1))
        values = np.asarray(tilt.freeze_tilt().draw_moves(*inputs, draws))[:, 0]
        if frozen.gives_weights:
            return replace(rows, weights=rows.weights * values)
        return rows.fill_values({rows.schema.target.name: values})
