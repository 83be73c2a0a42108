"""The rows under audit, and the downstream models trained on them."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from keras_fairpre.errors import InputError
from keras_fairpre.evaluation.downstream_models import (
    BuiltInEstimators,
    DownstreamModel,
    train_estimator,
)
from keras_fairpre.evaluation.fairness import FairnessEvaluator
from keras_fairpre.evaluation.user_model import UserModel
from keras_fairpre.metrics.gaps import (
    LARGE_GROUP_ROWS,
    MIN_GROUP_ROWS,
    PairGaps,
    mask_large_groups,
)
from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.schema import (
    EncodedTable,
    Schema,
    compute_design_effect,
    encode_table,
    find_positive_class,
)
from keras_fairpre.settings import Settings
from keras_fairpre.settings.criteria import Criterion, Independence

MAX_TRAIN_ROWS, MAX_TEST_ROWS = 60_000, 30_000
RESAMPLE_COUNT = 200
_ROUNDING_MARGIN = 1e-12  # keeps a share that is a sum of weights from selecting one more row


@dataclass
class DatasetVariant:
    """The original or the converted table, as canonical values."""

    schema: Schema
    train: EncodedTable
    test: EncodedTable
    estimators: dict[str, BaseEstimator | UserModel]

    @classmethod
    def from_scores(
        cls, schema: Schema, train: EncodedTable, test: EncodedTable, scores: dict[str, np.ndarray]
    ) -> DatasetVariant:
        """A variant whose models were trained elsewhere."""
        variant = cls(schema, train, test, dict.fromkeys(scores))
        variant.scores = scores
        return variant

    @cached_property
    def models(self) -> dict[str, DownstreamModel]:
        """Each downstream model, trained afresh."""
        models = {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "n_components > n_samples")
            for name, model in self.estimators.items():
                if isinstance(model, UserModel):
                    models[name] = model.train(self.train)
                else:
                    is_built_in = isinstance(self.estimators, BuiltInEstimators)
                    models[name] = train_estimator(model, self.train, is_built_in)
        return models

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """Their scores for the test rows."""
        return {name: model.compute_scores(self.test) for name, model in self.models.items()}

    @property
    def lead_name(self) -> str:
        """The model that the verdict and the detailed sections are about."""
        return next(iter(self.estimators))


@dataclass
class AuditData:
    """Both variants of the same rows. Test rows keep their true labels and groups in both."""

    settings: Settings
    original: DatasetVariant
    converted: DatasetVariant
    conversion: Conversion | None  # None for another tool's table
    cutoff: float | None = None
    notes: list[str] = field(default_factory=list)
    individuals: np.ndarray | None = None  # of the test rows; None if each is its own

    @property
    def schema(self) -> Schema:
        return self.original.schema

    @property
    def variants(self) -> dict[str, DatasetVariant]:
        return {"original": self.original, "converted": self.converted}

    @cached_property
    def groups(self) -> np.ndarray:
        """Each test row's group."""
        return self.original.test.groups

    @cached_property
    def is_measured(self) -> np.ndarray:
        """Which test rows belong to a group, and any segment, that is large enough to measure."""
        is_large = mask_large_groups(self.groups)
        if not self.schema.within:
            return is_large
        segment = self.original.test.get_strata(Independence())
        counts = pd.crosstab(segment[is_large], self.groups[is_large]).min(axis=1)
        large_segments = counts.index[counts >= min(LARGE_GROUP_ROWS, counts.max())]
        return is_large & np.isin(segment, large_segments)

    @cached_property
    def resample_weights(self) -> np.ndarray:
        """Each test row's weight in each bootstrap resample. All models share them."""
        rng = np.random.default_rng(self.settings.seed)
        counts = rng.poisson(1, (RESAMPLE_COUNT, self._individual_codes.max() + 1)).astype(
            "float32"
        )
        return counts[:, self._individual_codes] * self.weights.astype("float32")

    @cached_property
    def _individual_codes(self) -> np.ndarray:
        individuals = self.individuals
        return np.arange(len(self.groups)) if individuals is None else pd.factorize(individuals)[0]

    @cached_property
    def weights(self) -> np.ndarray:
        """The test rows' sampling weights, scaled to a mean of 1."""
        return self.original.test.weights / self.original.test.weights.mean()

    @cached_property
    def fairness(self) -> FairnessEvaluator:
        """The evaluator of the scores of the rows in `is_measured`."""
        rows, design_effect = (
            self.original.test[self.is_measured],
            compute_design_effect(self._individual_codes),
        )
        return FairnessEvaluator(rows, self.settings, design_effect, np.unique(rows.groups))

    @cached_property
    def labels(self) -> np.ndarray:
        return self.original.test.labels

    @cached_property
    def positive_class(self) -> int:
        """The class that "selected" refers to: the user's, else the favourable one, else the last."""
        return find_positive_class(self.schema.target, self.settings.positive)

    def is_positive(self, table: EncodedTable) -> np.ndarray:
        """Whether a row has the positive class or, for regression, is on its side of the median."""
        if self.schema.class_count:
            return table.labels == self.positive_class
        return (table.labels > self._compute_quantile(self.labels, 0.5)) == self.positive_class

    def _compute_quantile(self, values: np.ndarray, share: float) -> float:
        return float(
            np.quantile(values, share, weights=self.original.test.weights, method="inverted_cdf")
        )

    @cached_property
    def is_truly_positive(self) -> np.ndarray:
        return self.is_positive(self.original.test)

    def get_positive_scores(self, scores: np.ndarray) -> np.ndarray:
        """The one score that decisions are made on."""
        if self.schema.class_count == 2 and self.positive_class == 0:
            return 1 - scores[:, 0]
        if self.schema.class_count == 0 and self.positive_class == 0:
            return -scores[:, 0]
        return scores[:, self.positive_class if self.schema.class_count > 2 else 0]

    def compute_threshold(self, variant: DatasetVariant) -> float:
        """The user's cut-off, or the one that selects as many rows as are truly positive."""
        if self.cutoff is not None:
            return self.cutoff if self.schema.class_count or self.positive_class else -self.cutoff
        share = np.average(self.is_truly_positive, weights=self.original.test.weights)
        scores = self.get_positive_scores(variant.scores[variant.lead_name])
        return -self._compute_quantile(-scores, max(share - _ROUNDING_MARGIN, 0))

    def convert_and_select(self, rows: EncodedTable) -> np.ndarray:
        """The decisions of the model trained on converted rows, once `rows` are converted."""
        assert self.conversion is not None
        return self.select_rows(self.converted, self.conversion.convert_encoded(rows, False))

    @cached_property
    def redrawn_selection(self) -> np.ndarray:
        """`convert_and_select` for the test rows, under other random draws."""
        test = self.original.test.concat()
        test.keys[:] += 1
        return self.convert_and_select(test)

    def select_rows(self, variant: DatasetVariant, table: EncodedTable | None = None) -> np.ndarray:
        """The lead model's decisions, for the test rows or for an edited `table` of them."""
        scores = variant.scores[variant.lead_name].copy()
        if table is not None and (is_new := variant.test.mask_changed_features(table).any(1)).any():
            scores[is_new] = variant.models[variant.lead_name].compute_scores(table[is_new])
        return self.get_positive_scores(scores) >= self.compute_threshold(variant)

    def compute_gaps(self, scores: np.ndarray, criterion: Criterion | None = None) -> PairGaps:
        """Gaps between the measured groups, under the audited criterion unless another is given."""
        return self.fairness.compute_gaps(scores[self.is_measured], criterion)


def encode_split(
    schema: Schema, settings: Settings, table: pd.DataFrame, split_name: str
) -> EncodedTable:
    """A table that must hold its labels and sensitive columns, as canonical values."""
    try:
        table = schema.align_column_names(table, sorted(settings.get_column_names()))
        return encode_table(schema, table).read_weights(table, settings.weight_column)
    except InputError as error:
        raise InputError(f"In the {split_name} rows: {error}") from None


def select_usable_rows(
    schema: Schema,
    table: EncodedTable,
    split_name: str,
    max_count: int,
    seed: int,
    notes: list[str],
) -> np.ndarray:
    """The rows with a label and a known group, or a seeded sample of too many."""
    rows = np.flatnonzero(table.is_usable)
    if len(rows) < len(table):
        notes.append(
            f"{len(table) - len(rows):,} {split_name} rows lack a known label, group or weight, and are left out."
        )
    if len(rows) > max_count:
        notes.append(f"The audit uses a random {max_count:,} of {len(rows):,} {split_name} rows.")
        rows = np.sort(np.random.default_rng(seed).choice(rows, max_count, replace=False))
    counts = np.bincount(table[rows].groups)
    if (counts >= MIN_GROUP_ROWS).sum() < 2 or len(np.unique(table[rows].labels)) < 2:
        raise InputError(
            f"The {split_name} rows are too few to audit: they need two labels, and two groups of "
            f"{MIN_GROUP_ROWS} rows each."
        )
    return rows
