"""Split training images, and measure conversions of them with networks trained from scratch."""

import hashlib

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError
from keras_fairpre.evaluation.split import Split
from keras_fairpre.images.downstream_model import create_scorer, train_new_network
from keras_fairpre.images.label_converter import LabelShiftConverter
from keras_fairpre.images.own_network import wrap_deployed_network
from keras_fairpre.images.settings import ImageSettings
from keras_fairpre.images.spec import ImageSpec
from keras_fairpre.metrics.barycenter import move_to_barycenter
from keras_fairpre.schema import (
    MIN_TABLE_ROWS,
    EncodedTable,
    PreparedTable,
    Schema,
    encode_table,
    fit_groups,
    fit_target_column,
)

_CORRECTION_COUNT = 2
_SCORED_SHARE = 0.3  # of the training images, in a correction
_GOAL_SHARE = 0.5  # of `max_gap`, which leaves room for a downstream network's noise


def infer_image_schema(
    table: pd.DataFrame, settings: ImageSettings, individuals: np.ndarray
) -> Schema:
    """The groups and the target. Images have no feature columns."""
    if len(table) < MIN_TABLE_ROWS:
        raise InputError(f"A fit needs at least {MIN_TABLE_ROWS} images. Received: {len(table)}")
    target = fit_target_column(table[settings.target], settings, individuals)
    schema = Schema(
        [], fit_groups(table, settings, individuals)[0], target, None, [], settings.blind
    )
    if settings.max_label_change and not schema.class_count:
        raise InputError(
            "Images' labels can be converted only if they are classes, so `max_label_change` must "
            f"be 0. Received: max_label_change={settings.max_label_change}"
        )
    return schema


class ImageEvaluator(Split):
    """A split of uint8 `images` and their `table`, by `schema` or by one that is inferred."""

    settings: ImageSettings

    def __init__(
        self,
        images: np.ndarray,
        table: pd.DataFrame,
        settings: ImageSettings,
        schema: Schema | None,
    ) -> None:
        digests = np.array([hashlib.sha1(image.tobytes()).digest() for image in images])
        individuals = pd.factorize(digests)[0]  # copies of an image are one individual
        rows = encode_table(schema or infer_image_schema(table, settings, individuals), table)
        super().__init__(PreparedTable(rows, individuals, table), settings)
        self.train_images = images[self.train_rows]
        self.held_out_images = images[self.held_out_rows]

    def train_teacher(self, spec: ImageSpec, deployed: object = None) -> None:
        """Train a downstream network on the originals, or take the `deployed` one; keep its logits."""
        self.spec = spec
        if deployed is None:
            self.teacher = train_new_network(
                spec, self.train_images, self.train, self.settings.seed
            )
        else:
            self.teacher = wrap_deployed_network(deployed, spec, self.train_images)
        self.compute_logits = create_scorer(self.teacher, spec.task)
        self.train_logits = self.compute_logits(self.train_images)
        self.held_out_logits = self.compute_logits(self.held_out_images)

    def train_and_compute_logits(
        self, images: np.ndarray, rows: EncodedTable, test_images: np.ndarray
    ) -> np.ndarray:
        """Train from scratch on `images`, with the labels of `rows`, and score `test_images`."""
        network = train_new_network(self.spec, images, rows, self.settings.seed)
        return create_scorer(network, self.spec.task)(test_images)

    def fit_label_converter(
        self, converter: LabelShiftConverter, images: np.ndarray
    ) -> EncodedTable:
        """Fit it to the converted training `images`, and return their relabelled rows.

        A network learns only part of a shift, so new ones show how much more is needed.
        """
        train, logits, indices = self.train, self.train_logits, np.arange(len(self.train))
        converter.reset_shifts(self.teacher, logits)
        scored, scores, rows = indices, logits, train
        for iteration in range(1 + _CORRECTION_COUNT):
            if iteration:
                rolled = np.roll(indices, iteration * len(train) // 3)
                scored, fitted = np.split(rolled, [int(_SCORED_SHARE * len(train))])
                scores = self.train_and_compute_logits(images[fitted], rows[fitted], images[scored])
            converter.add_shifts(
                logits[scored], train[scored], self._compute_shifts(scores, train[scored])
            )
            converter.enforce_limit(logits, train, self.settings.max_label_change)
            labels = converter.convert(self.train_images, logits, train)
            rows = train.replace_values({self.schema.target.name: labels})
        return rows

    def _compute_shifts(self, logits: np.ndarray, rows: EncodedTable) -> np.ndarray:
        """The part of the way to each stratum's barycenter that leaves a share of the goal."""
        scores, settings = np.asarray(self.spec.task.compute_scores(logits)), self.settings
        shifts = (
            move_to_barycenter(
                scores, rows.groups, rows.get_compared_strata(settings.get_criterion())
            )
            - scores
        )
        gap = np.nan_to_num(self.create_fairness_evaluator(rows).compute_gaps(scores).gap).max()
        return np.asarray(shifts * max(0, 1 - _GOAL_SHARE * settings.max_gap / max(gap, 1e-9)))
