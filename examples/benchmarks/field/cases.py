"""A table's split, and the downstream models that score every method."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tables import LABEL

import keras_fairpre as kf
from keras_fairpre.evaluation.downstream_models import resolve_estimators

QUICK_ROWS = 10_000


class Dataset(NamedTuple):
    """What a pre-processing method hands to the downstream models. None keeps the labels."""

    x: np.ndarray
    x_test: np.ndarray
    y: np.ndarray | None = None


@dataclass(eq=False)
class Case:
    """One split of one table."""

    train: pd.DataFrame
    test: pd.DataFrame
    sensitive: list[str]
    criterion: str
    seed: int
    quick: bool

    @classmethod
    def from_split(cls, rows, sensitive, criterion, seed, quick):
        """Split `rows` 80/20. Quick mode takes at most `QUICK_ROWS` for each part."""
        rows = rows.sample(frac=1, random_state=seed, ignore_index=True)
        limit = QUICK_ROWS if quick else len(rows)
        train_count = min(int(0.8 * len(rows)), limit)
        end = train_count + limit
        return cls(
            rows[:train_count],
            rows[train_count:end].reset_index(drop=True),
            sensitive,
            criterion,
            seed,
            quick,
        )

    @cached_property
    def features(self):
        return [name for name in self.train if name not in (LABEL, *self.sensitive)]

    @cached_property
    def numbers(self):
        return list(self.train[self.features].select_dtypes("number"))

    @property
    def y(self):
        return self.train[LABEL].to_numpy()

    @cached_property
    def groups(self):
        """The training and the test rows' groups, as codes."""
        codes = pd.concat([self.train, self.test]).groupby(self.sensitive).ngroup().to_numpy()
        return np.split(codes, [len(self.train)])

    def encode_splits(self, train=None, test=None, aware=False):
        """Return both splits as matrices. `aware` keeps the sensitive columns."""
        train, test = self.train if train is None else train, self.test if test is None else test
        names = self.features + (self.sensitive if aware else [])
        encoder = make_column_transformer(
            (
                make_pipeline(SimpleImputer(), StandardScaler()),
                [n for n in names if n in self.numbers],
            ),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        ).fit(train[names])
        return [encoder.transform(part[names]).astype("float32") for part in (train, test)]

    def score_downstream_models(self, data):
        """Train the five downstream models, and return their test scores. From 0.5 up, a row is selected."""
        scores = {}
        for name, model in resolve_estimators(None, 2, self.seed).items():
            with warnings.catch_warnings(action="ignore"):
                model.fit(data.x, self.y if data.y is None else data.y)
            scores[name] = (
                model.predict_proba(data.x_test)[:, 1]
                if hasattr(model, "predict_proba")
                else model.decision_function(data.x_test) + 0.5
            )
        return scores

    def compute_metrics(self, scores, criterion):
        """Against the true labels. The last two are about the decisions at 0.5."""
        labels, groups = self.test[LABEL].to_numpy(), {"sensitive_features": self.groups[1]}
        strata = labels if criterion == "separation" else 0 * labels
        ratios = (
            kf.metrics.impact_ratio(s, selection_rate=0.2, **groups) for s in (scores, -scores)
        )
        return {
            "auc": roc_auc_score(labels, scores),
            "gap": kf.metrics.gap_y(strata, scores, **groups),
            "ratio": min(ratios),
            "accuracy": np.mean((scores >= 0.5) == labels),
            "difference": kf.metrics.gap_y(strata, 1.0 * (scores >= 0.5), **groups),
        }
