"""Measure conversions of a training table with downstream models trained afresh."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from keras_fairpre.evaluation.boosting import compute_boosting_scores
from keras_fairpre.evaluation.downstream_models import DownstreamModel, Trainer, train_linear_model
from keras_fairpre.evaluation.encoding import replace_infinities
from keras_fairpre.evaluation.split import Split
from keras_fairpre.evaluation.user_model import UserModel
from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.schema import EncodedTable, PreparedTable, resample_by_weight
from keras_fairpre.settings import Settings

MAX_TRAINING_ROWS = 100_000  # more rows hardly change a boosting model's gap
MAX_STEERING_ROWS = 40_000
_STEERING_TREES, _FOREST_WEIGHT = 16, 1.5  # forests and neighbours follow flipped labels least
_MIN_ROWS_WITHOUT_CROSS_FITTING = 10_000  # below this a teacher would memorise its rows
_RESAMPLING_FACTOR = 8  # resolves a weight to an eighth of the mean


class DownstreamEvaluator(Split):
    """A table's split, with the models that teach, steer and check.

    Args:
        prepared, settings, fold: As in `Split`.
        trainer: The user's downstream model. None is gradient boosting.
    """

    def __init__(
        self,
        prepared: PreparedTable,
        settings: Settings,
        trainer: Trainer | None = None,
        fold: int = 0,
    ) -> None:
        super().__init__(prepared, settings, fold)
        self.user_model = (
            None if trainer is None else UserModel(trainer, self.schema, prepared.source)
        )
        self.model_description = str(self.user_model or "boosting model")

    def replace_train(self, train: EncodedTable) -> Self:
        """A copy whose training rows hold other features."""
        other = copy(self)
        other.train = train
        for name in (
            "cross_fitted_scores",
            "_linear_scores",
            "original_scores",
        ):  # cached properties
            vars(other).pop(name, None)
        return other

    def compute_teacher_scores(self) -> np.ndarray:
        """An estimate of each training row's mean label, from its features and group."""

        def score(train: EncodedTable, test: EncodedTable, **options: float) -> np.ndarray:
            inputs, test_inputs = (np.hstack([t.features, t.sensitive]) for t in (train, test))
            data = inputs, train.labels, test_inputs, train.sample_weight
            return compute_boosting_scores(columns, self.schema.class_count, *data, options)

        columns = self.schema.columns[:-1]
        if len(self.train) < _MIN_ROWS_WITHOUT_CROSS_FITTING:
            return _cross_fit(lambda *t: score(*t, max_depth=3, max_iter=60), self.train, 4)
        return score(self.train, self.train, max_depth=5)

    def compute_training_scores(
        self, conversion: Conversion
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Each steering model's scores of converted training rows, and their subgroups.

        Rows are repeated by weight. An unknown recipient may train a linear model, whose extreme
        scores differ most from a tree's, so one steers the impact ratio too.
        """
        rows = self.train[:MAX_STEERING_ROWS]
        converted = conversion.convert_encoded(rows, not self.schema.tilt)  # that is fitted later
        model_scores = [_cross_fit(self.train_and_score, converted, 2)]
        if self.settings.has_ratio_goal and not self.user_model:
            model_scores.append(train_linear_model(converted).compute_scores(converted))
        indices = resample_by_weight(rows.weights, _RESAMPLING_FACTOR * len(rows))
        subgroups = rows.get_subgroups(self.settings.get_criterion())
        return [scores[indices] for scores in model_scores], subgroups[indices]

    def compute_steering_scores(
        self, rows: EncodedTable, round_index: int
    ) -> list[tuple[np.ndarray, float]]:
        """Scores of tilted `rows`, with NaN for rows to leave out, and the weight of each array.

        A model of half the rows follows a tilt less than the final one. So boosting trains on three
        quarters where it can't memorise them, and its scores of those count as well.
        """
        if self.user_model or len(rows) < _MIN_ROWS_WITHOUT_CROSS_FITTING:
            parts = [_cross_fit(self.train_and_score, rows, 3)]
        else:
            is_held_out = np.arange(len(rows)) * 4 // len(rows) == round_index % 4
            scores = self.train_and_score(rows[~is_held_out], rows)
            parts = [
                np.where(mask[:, None], scores, np.nan) for mask in (is_held_out, ~is_held_out)
            ]
        weighted = [(part, 1 / len(parts)) for part in parts]
        if self.schema.tilt == "labels" and not self.user_model:
            weighted.append((_cross_fit(_train_and_score_forest, rows, 2), _FOREST_WEIGHT))
        return weighted

    @cached_property
    def cross_fitted_scores(self) -> tuple[list[np.ndarray], EncodedTable]:
        """The downstream model's scores of training rows, then any linear model's; and the rows."""
        rows = self.train[:MAX_STEERING_ROWS]
        return [_cross_fit(self.train_and_score, rows, 2), *self._linear_scores], rows

    @cached_property
    def _linear_scores(self) -> list[np.ndarray]:
        rows = self.train[:MAX_STEERING_ROWS]
        return [] if self.user_model else [_cross_fit(_train_and_score_linear, rows, 2)]

    def is_already_fair(self) -> bool:
        """Whether the training rows meet the goals as they are. The faster model is asked first."""
        rows = self.train[:MAX_STEERING_ROWS]
        if not all(self.meets_goals(scores, rows) for scores in self._linear_scores):
            return False
        return self.meets_goals(self.cross_fitted_scores[0][0], rows)

    def measure_training_gap(self, subtracts_noise: bool = True) -> float:
        """The widest gap that the training rows show, with or without what noise adds."""
        model_scores, rows = self.cross_fitted_scores
        gaps = map(self.create_fairness_evaluator(rows).compute_gaps, model_scores)
        return max(float(np.nan_to_num(p.gap - subtracts_noise * p.noise).max()) for p in gaps)

    @cached_property
    def original_scores(self) -> np.ndarray:
        """The held-out scores of a model trained on unconverted rows."""
        return self.train_and_score(self.train, self.held_out)

    def train_and_score(self, train: EncodedTable, test: EncodedTable) -> np.ndarray:
        """Train the downstream model afresh on `train`, and score `test`: [rows, outputs]."""
        schema, train = self.schema, train[:MAX_TRAINING_ROWS]
        if self.user_model:
            return self.user_model.train(train).compute_scores(test)
        data = train.features, train.labels, test.features, train.sample_weight
        return compute_boosting_scores(schema.features, schema.class_count, *data)


def _train_and_score_linear(train: EncodedTable, test: EncodedTable) -> np.ndarray:
    return train_linear_model(train).compute_scores(test)


def _train_and_score_forest(train: EncodedTable, test: EncodedTable) -> np.ndarray:
    forest = RandomForestClassifier(_STEERING_TREES, min_samples_leaf=2, random_state=0, n_jobs=-1)
    return DownstreamModel(
        forest, train, lambda rows: replace_infinities(rows.features)
    ).compute_scores(test)


def _cross_fit(
    train_and_score: Callable[[EncodedTable, EncodedTable], np.ndarray],
    rows: EncodedTable,
    fold_count: int,
) -> np.ndarray:
    """Score each row by a model that did not train on it. The rows must be in random order."""
    folds = np.arange(len(rows)) * fold_count // len(rows)
    return np.vstack(
        [train_and_score(rows[folds != k], rows[folds == k]) for k in range(fold_count)]
    )
