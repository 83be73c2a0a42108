"""Downstream models: the built-in estimators, and how they read a table."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, neighbors, neural_network, svm
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.dummy import DummyClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_fairpre.errors import InputError
from keras_fairpre.evaluation.encoding import fit_encoder, get_feature_names, replace_infinities
from keras_fairpre.schema import CategoryColumn, Column, EncodedTable, resample_by_weight

type Trainer = BaseEstimator | Callable[..., object]
type Estimators = Mapping[str, BaseEstimator] | Sequence[BaseEstimator] | str | None


class BuiltInEstimators(dict[str, BaseEstimator]):
    """The paper's five, which get small integers one-hot. A stored sweep hashes this `repr`."""


def resolve_estimators(
    estimators: Estimators, class_count: int, seed: int
) -> dict[str, BaseEstimator]:
    """The user's estimators by name, or the paper's five. The first one leads the report."""
    if isinstance(estimators, Mapping):
        return dict(estimators)
    if estimators is not None and not isinstance(estimators, str):
        return {
            f"{index}. {type(model).__name__}": model for index, model in enumerate(estimators, 1)
        }
    if estimators not in (None, "paper"):
        raise InputError(
            f"`estimators` must be a dict, a list or 'paper'. Received: {estimators!r}"
        )
    # The paper's network trains for all its epochs, which takes far longer and scores lower.
    network = {"early_stopping": estimators is None, "random_state": seed}
    kernel = Nystroem(n_components=300, random_state=seed)
    if class_count:
        return BuiltInEstimators(
            boosting=ensemble.HistGradientBoostingClassifier(random_state=seed),
            forest=ensemble.RandomForestClassifier(random_state=seed, n_jobs=-1),
            kernel_svm=make_pipeline(kernel, svm.LinearSVC(random_state=seed)),
            neighbours=neighbors.KNeighborsClassifier(),
            mlp=neural_network.MLPClassifier(**network),
        )
    linear = svm.LinearSVR(loss="squared_epsilon_insensitive", dual=False)
    return BuiltInEstimators(
        boosting=ensemble.HistGradientBoostingRegressor(random_state=seed),
        forest=ensemble.RandomForestRegressor(max_features=0.3, random_state=seed, n_jobs=-1),
        kernel_svm=_standardize_target(make_pipeline(kernel, linear)),
        neighbours=neighbors.KNeighborsRegressor(),
        mlp=_standardize_target(neural_network.MLPRegressor(**network)),
    )


class DownstreamModel:
    """A model that is trained in its constructor.

    Args:
        trainer: An estimator, which is cloned, or a function of (X, y) that returns a fitted model
            or its scoring function.
        train: The training rows.
        to_frame: Gives the model's input for some rows.
        to_labels: Gives its labels for canonical values. None gives class indices or numbers.
    """

    def __init__(
        self,
        trainer: Trainer,
        train: EncodedTable,
        to_frame: Callable[[EncodedTable], pd.DataFrame],
        to_labels: Callable[[np.ndarray], pd.Series] | None = None,
    ) -> None:
        self.schema, self._to_frame, self._has_own_labels = train.schema, to_frame, bool(to_labels)
        labels = to_labels(train.target).to_numpy() if to_labels else train.labels
        trainer = clone(trainer) if hasattr(trainer, "fit") else trainer
        self.model = fit_weighted(trainer, to_frame(train), labels, train.sample_weight)

    def compute_scores(self, table: EncodedTable) -> np.ndarray:
        """One column for a binary or numeric label, else one for each class."""
        model, class_count = self.model, self.schema.class_count
        methods = ("predict_proba", "decision_function") if class_count else ()
        name = next(name for name in (*methods, "predict", "__call__") if hasattr(model, name))
        values = np.asarray(getattr(model, name)(self._to_frame(table))).reshape(len(table), -1)
        if not class_count:
            return values.astype(float)
        if name == "predict" and hasattr(model, "classes_"):
            values = values == model.classes_  # it gives only decisions
        values = values.astype(float)
        indices = np.asarray(getattr(model, "classes_", range(max(values.shape[1], 2))))
        if values.shape[1] < len(indices):  # one score for two classes
            values = np.hstack([-values, values])
        if self._has_own_labels:  # the model's order of the classes may differ from the schema's
            indices = self.schema.target.encode(pd.Series(indices)) - 1
        scores = np.full((len(table), class_count), values.min())
        scores[:, indices.astype(int)] = values
        return scores[:, 1:] if class_count == 2 else scores


def train_estimator(
    estimator: BaseEstimator,
    train: EncodedTable,
    one_hot_integers: bool = True,
    to_labels: Callable[[np.ndarray], pd.Series] | None = None,
) -> DownstreamModel:
    """Train `estimator` on standardised numbers and one-hot categories.

    A pipeline that starts with a ColumnTransformer gets the columns unencoded. Without
    `one_hot_integers` every number stays one column, which a constraint can name.
    """
    columns = train.schema.features

    def decode_rows(rows: EncodedTable) -> pd.DataFrame:
        return pd.DataFrame({c.name: _decode_values(c, rows.get_values(c.name)) for c in columns})

    def encode_rows(rows: EncodedTable) -> pd.DataFrame:
        encoded = encoder.transform(replace_infinities(rows.features)).astype("float32")
        # A copy can change the memory layout, and so the order of float32 sums.
        return pd.DataFrame(encoded, columns=names, copy=False)

    if isinstance(estimator, Pipeline) and isinstance(estimator[0], ColumnTransformer):
        return DownstreamModel(estimator, train, decode_rows, to_labels)
    sample = train.features[resample_by_weight(train.weights, len(train))]
    encoder = fit_encoder(columns, sample, one_hot_integers)
    names = get_feature_names(encoder, columns, estimator)
    return DownstreamModel(estimator, train, encode_rows, to_labels)


def train_linear_model(train: EncodedTable) -> DownstreamModel:
    """Train a logistic regression or, for a numeric label, a ridge regression."""
    logistic = linear_model.LogisticRegression(max_iter=1000, tol=1e-3)
    estimator = logistic if train.schema.class_count else linear_model.Ridge()
    if train.schema.class_count and len(np.unique(train.target)) == 1:  # which it would refuse
        estimator = DummyClassifier()
    return train_estimator(estimator, train, one_hot_integers=False)


def fit_weighted(
    trainer: Trainer,
    inputs: pd.DataFrame | np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None,
) -> BaseEstimator:
    """Fit an estimator, or call a function. One without `sample_weight` gets a weighted resample."""
    fit = trainer.fit if hasattr(trainer, "fit") else trainer
    if weights is None:
        return fit(inputs, labels)
    if name := _find_weight_parameter(trainer):
        return fit(inputs, labels, **{name: weights})
    rows = resample_by_weight(weights, len(weights))
    return fit(inputs.take(rows, axis=0), labels[rows])


def _find_weight_parameter(trainer: Trainer) -> str | None:
    if isinstance(trainer, Pipeline):
        name = _find_weight_parameter(trainer[-1])
        return name and f"{trainer.steps[-1][0]}__{name}"
    parameters = signature(getattr(trainer, "fit", trainer)).parameters
    return "sample_weight" if "sample_weight" in parameters else None


def _decode_values(column: Column, values: np.ndarray) -> np.ndarray:
    if isinstance(column, CategoryColumn):
        return np.array(["(rare)", *(label or None for label in column.labels)], object)[
            values.astype(int)
        ]
    return values


def _standardize_target(model: BaseEstimator) -> TransformedTargetRegressor:
    return TransformedTargetRegressor(model, transformer=StandardScaler())
