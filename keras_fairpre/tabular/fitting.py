"""The phases of a table's fit: the shift, the steps, the limits and the check."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.evaluation.check import is_worse_than_nothing
from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.evaluation.table_check import Fold, check_table_conversion
from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.serialization.check_result import CheckResult
from keras_fairpre.tabular.column_selection import ColumnSelection
from keras_fairpre.tabular.constraints import MAX_STATISTICS_ROWS, FittedConstraint
from keras_fairpre.tabular.cross_fitting import list_other_folds
from keras_fairpre.tabular.keep_or_replace import KeepOrReplace
from keras_fairpre.tabular.label_tilt import LabelTilt
from keras_fairpre.tabular.shift_fitting import fit_shift
from keras_fairpre.tabular.tilt_fitting import BlindPlanning
from keras_fairpre.training import batches
from keras_fairpre.training.callbacks import Recalibration
from keras_fairpre.training.fitting import Fit, Schedule
from keras_fairpre.training.variables import assign_arrays, read_arrays

if TYPE_CHECKING:
    from keras_fairpre.tabular.model import TabularConverter

_SELECTION_ROWS = 10_000


class TableFit(Fit["TabularConverter", DownstreamEvaluator]):
    """Fits any shift or plan to the training rows, and gives the constraints their statistics.

    Args:
        model, evaluator: As in `Fit`.
        earlier: For a refit, the earlier release's conversion.
    """

    def __init__(
        self,
        model: TabularConverter,
        evaluator: DownstreamEvaluator,
        earlier: Conversion | None = None,
    ) -> None:
        super().__init__(model, evaluator)
        self._earlier, self._planning = earlier, None
        self._shifted = evaluator  # the rows that the networks learn
        self._is_shift_enough = False  # the shifted rows meet the goals, so no cell is replaced
        settings, features = model.settings, model.components.features
        if (model.schema.tilt or settings.blind) and settings.has_goal and not model.is_identity:
            self._planning = BlindPlanning(model.spec, evaluator.train)
            self.trade_off = self._planning.trade_off
            evaluator.notes.append(self.trade_off)
        if (shift := model.get_shift()) and not model.is_identity:
            self._shifted, is_fair = fit_shift(shift, evaluator)
            # A refit keeps the replacements that the earlier release's models have learned.
            must_train = settings.steps or model.spec.networks or model.components.completed_steps
            self._is_shift_enough = is_fair and not must_train
        if self._is_shift_enough and isinstance(features.converter, KeepOrReplace):
            features.converter.deselect_columns()
            return
        for constraint in features.constraints:
            if isinstance(constraint, FittedConstraint):
                constraint.fit(self._shifted)

    @property
    def needs_training(self) -> bool:
        is_tilt_alone = self.model.schema.tilt and not self.model.schema.mutable_names
        return not (self.model.is_identity or self._is_shift_enough or is_tilt_alone)

    def finish_training(self) -> Conversion:
        """Enforce the limits on what was trained, and fit any tilt to the rows as they then are."""
        model, evaluator = self.model, self.evaluator
        if self.needs_training:
            model.enforce_limits(self._shifted.train[:MAX_STATISTICS_ROWS].to_matrix())
        if isinstance(tilt := model.components.labels.converter, LabelTilt) and self._planning:
            if model.schema.mutable_names:
                rows = model.freeze_conversion().convert_encoded(evaluator.train, False)
                evaluator = evaluator.replace_train(rows)
            self._planning.fit_tilt(tilt, evaluator)
        return model.freeze_conversion()

    def run_check(self, schedule: Schedule) -> CheckResult:
        model, evaluator, stopped_early = self.model, self.evaluator, self.is_incomplete
        conversion = self.finish_training()
        upstream_scores = self._compute_upstream_scores() if self.needs_training else None
        is_repeatable = not (stopped_early or self._earlier)
        can_cross_fit = is_repeatable and model.uses_cross_fitting and model.has_one_replica
        folds = self._fit_other_folds(schedule) if can_cross_fit else ()
        check, model.reference = check_table_conversion(
            evaluator, conversion, upstream_scores, stopped_early, self._earlier, folds
        )
        if is_worse_than_nothing(check) and is_repeatable:
            model.is_identity = True
            evaluator.notes.append(
                f"The conversion lost accuracy and left {check.after.format_summary()}, so it was "
                "discarded, and nothing is changed."
            )
            check, model.reference = check_table_conversion(
                evaluator, model.freeze_conversion(), None, False
            )
        return check

    def _build_arrays(self) -> batches.Arrays:
        model, rows = self.model, self._shifted.train
        estimates = model.recipe.estimate_labels(self._shifted) if self.needs_training else {}
        criterion = model.settings.get_criterion()
        arrays = batches.build_arrays(rows, criterion, **estimates)
        # A label converter reads the observed label, so its subgroup must follow that one.
        can_draw = (
            "teacher" in estimates
            and model.schema.class_count
            and (model.schema.tilt or not model.settings.max_label_change)
        )
        if can_draw and model.schema.get_label_bands(criterion).any():
            arrays["subgroup"] = batches.draw_subgroups(rows, criterion, estimates["teacher"])
        return arrays

    def _create_callbacks(self) -> list[keras.callbacks.Callback]:
        model, recipe, callbacks = self.model, self.model.recipe, []
        if isinstance(converter := model.components.features.converter, KeepOrReplace):
            rows = self._shifted.train[:_SELECTION_ROWS]
            data = batches.build_arrays(rows, model.settings.get_criterion()), rows.groups
            steps = np.array(recipe.selection_steps)
            callbacks.append(ColumnSelection(converter, *data, steps, recipe.dropped_share))
        if model.settings.has_goal:
            compute_scores = self.evaluator.compute_training_scores
            callbacks.append(
                Recalibration(
                    lambda: partial(compute_scores, model.freeze_conversion()),
                    np.array(recipe.recalibration_steps),
                    recipe.recalibration_delay,
                )
            )
        return callbacks

    def _compute_upstream_scores(self) -> np.ndarray:
        model = self.model
        rows = model.shift_rows(self.evaluator.held_out)
        arrays = batches.build_arrays(rows, model.settings.get_criterion())
        batch = {name: tf.constant(values) for name, values in arrays.items()}
        features = model.components.features.sample(batch, training=False)
        return model.spec.decode_predictions(model.components.upstream(features.value))

    def _fit_other_folds(self, schedule: Schedule) -> Iterator[Fold]:
        """Lazily repeat the fit, so that a small table's check can score more of its rows."""
        for fold in list_other_folds(self.model.spec, self.evaluator):
            arguments = self.model.settings, self.model.downstream_model, fold
            split = DownstreamEvaluator(self.evaluator.prepared, *arguments)
            yield split, self._fit_fold(split, schedule._replace(initial_epoch=0))

    def _fit_fold(self, split: DownstreamEvaluator, schedule: Schedule) -> Conversion:
        """Train the model itself afresh, since a copy would compile its step again, and then restore it."""
        if (model := self.model).is_identity:
            return model.freeze_conversion()
        state, history = model.collect_state(), model.history
        arrays = read_arrays(state)
        try:
            model.build_components(model.recipe, reuse_graph=True)
            fit = TableFit(model, split)
            fit.train(schedule, [], verbose=0)
            return fit.finish_training()
        finally:
            assign_arrays(state, arrays)
            model.history = history
