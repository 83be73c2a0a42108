"""The converter as scikit-learn estimators. `X` or `sensitive_features` holds the sensitive columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike
from sklearn import base
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_feature_names_in,
    check_array,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

import keras_fairpre as kf
from keras_fairpre.errors import InputError
from keras_fairpre.evaluation.downstream_models import Trainer, fit_weighted
from keras_fairpre.metrics.gaps import require_aligned_rows
from keras_fairpre.schema import (
    CategoryColumn,
    is_arrow_table,
    normalize_column_names,
    parse_weights,
    restore_library,
    to_pandas,
)
from keras_fairpre.settings import WEIGHT_COLUMN, Settings

type TableLike = pd.DataFrame | IntoDataFrame | ArrayLike


@dataclass(kw_only=True, eq=False, repr=False)
class _BaseConverterEstimator(Settings, base.BaseEstimator):
    """Takes every setting of `Settings`. The label is `y`, so `target` only names it."""

    run_eagerly: bool = False

    # With metadata routing, `sensitive_features` arrives without a call of `set_fit_request`.
    __metadata_request__fit = __metadata_request__transform = {"sensitive_features": True}
    __metadata_request__predict = __metadata_request__predict_proba = __metadata_request__fit
    __metadata_request__decision_function = __metadata_request__score = __metadata_request__fit

    def _fit_converter(
        self,
        X: TableLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        sensitive_features: TableLike | None,
        task: str,
        trainer: Trainer | None,
    ) -> pd.DataFrame:
        """Fit `converter_`, and return the training table with its labels."""
        X = to_pandas(X)
        validate_data(self, X, y, skip_check_array=True)
        table, labels = self._to_frame(X), column_or_1d(y, warn=True)
        rows = X if isinstance(X, pd.DataFrame) else table.index
        weights = None if sample_weight is None else np.asarray(sample_weight)
        require_aligned_rows(
            rows,
            y if hasattr(y, "iloc") else labels,
            sample_weight if hasattr(sample_weight, "iloc") else weights,
        )
        if self.target in table.columns:
            raise InputError(
                f"X has a column {self.target!r}, the name of `y`; remove it, or change `target`."
            )
        if isinstance(self.sensitive, pd.Series | pd.DataFrame) and len(self.sensitive) == len(
            table
        ):
            raise InputError(
                "`sensitive` names columns of X; pass their values to fit() as `sensitive_features`."
            )
        settings = self.to_dict() | {"task": task}
        if sensitive_features is not None:
            groups = _align_groups(sensitive_features, X, table, self.sensitive)
            table[list(groups)], settings["sensitive"] = groups, list(groups)
        table[self.target] = labels
        self.converter_ = kf.TabularConverter(downstream_model=trainer, **settings)
        self.converter_.compile(run_eagerly=self.run_eagerly)
        self.converter_.fit(table, sample_weight=weights, verbose=0)
        self.check_ = self.converter_.check
        return table

    def _to_frame(self, X: TableLike) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, dtype=None, ensure_all_finite=False)
            X = pd.DataFrame(X, columns=getattr(self, "feature_names_in_", None)).infer_objects()
        return normalize_column_names(X)

    def _convert_features(self, X: TableLike, sensitive_features: TableLike | None) -> pd.DataFrame:
        check_is_fitted(self)
        # A DataFrame is matched by column name, and may omit the columns that are not read.
        if not isinstance(X := to_pandas(X), pd.DataFrame):
            matrix = check_array(X, dtype=None, ensure_all_finite=False)
            validate_data(self, matrix, reset=False, skip_check_array=True)
        table = self._to_frame(X)
        if sensitive_features is not None:
            groups = _align_groups(sensitive_features, X, table, self.converter_.settings.sensitive)
            table[list(groups)] = groups
        return self.converter_.convert(table, labels="keep")[self._get_feature_names()]

    def _get_feature_names(self) -> list[str]:
        """Return the features in their training order, which excludes the `id` column."""
        features = {column.name for column in self.converter_.schema.features}
        return [name for name in self._get_input_names() if name in features]

    def _get_input_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", map(str, range(self.n_features_in_))))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "check_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.target_tags.required = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class ConverterTransformer(base.TransformerMixin, _BaseConverterEstimator):
    """A pipeline step that converts features, and removes the sensitive and `id` columns.

    Args:
        downstream_model: As in `TabularConverter`: the model that the goals are for.
        run_eagerly: Train without compiling a graph, for debugging.
        **settings: The fields of `keras_fairpre.Settings`, except `max_label_change` and `reweight`.

    Attributes:
        converter_: The fitted `TabularConverter`.
        check_: The result of its check, with the verdict.
    """

    downstream_model: Trainer | None = None

    def fit(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: TableLike | None = None,
    ) -> Self:
        """Fit the converter.

        Args:
            X: Features and sensitive columns, of shape [rows, columns].
            y: Labels, of shape [rows]. Required.
            sample_weight: Sampling weights, of shape [rows].
            sensitive_features: The sensitive columns, if `X` lacks them.

        Returns:
            This transformer.
        """
        reason = "a transformer can't change `y` or weight rows, but ConvertedClassifier and ConvertedRegressor do"
        self._require_unset(["max_label_change", "reweight"], reason)
        self._fit_converter(
            X, y, sample_weight, sensitive_features, self.task, self.downstream_model
        )
        return self

    def fit_transform(
        self, X: TableLike, y: ArrayLike | None = None, **arguments: Any
    ) -> TableLike:
        """`fit`, with its `arguments`, and then `transform`."""
        groups = arguments.get("sensitive_features")
        return self.fit(X, y, **arguments).transform(X, sensitive_features=groups)

    def transform(self, X: TableLike, *, sensitive_features: TableLike | None = None) -> TableLike:
        """Convert rows.

        Args:
            X: Features and sensitive columns, of shape [rows, columns].
            sensitive_features: The sensitive columns, if `X` lacks them.

        Returns:
            Shape [rows, features]: a table of the same library as `X`, or else an array.
        """
        converted = self._convert_features(X, sensitive_features)
        is_table = isinstance(X, pd.DataFrame) or is_arrow_table(X)
        return restore_library(converted, X) if is_table else converted.to_numpy()

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the output's column names, of shape [features], given those of `X` in the fit."""
        check_is_fitted(self)
        names = self._get_input_names()
        given = names if input_features is None else _check_feature_names_in(self, input_features)
        return np.array(given, object)[np.isin(names, self._get_feature_names())]


@dataclass(eq=False, repr=False)
class _BaseConvertedModel(base.MetaEstimatorMixin, _BaseConverterEstimator):
    """A converter, followed by a downstream model that is trained on its output."""

    estimator: base.BaseEstimator | None = None

    def _fit_pipeline(
        self,
        X: TableLike,
        y: ArrayLike,
        weights: ArrayLike | None,
        groups: TableLike | None,
        task: str,
        default_class: type,
    ) -> Self:
        table = self._fit_converter(X, y, weights, groups, task, self.estimator)
        converted = self.converter_.convert(table, labels="convert")
        if self.estimator is None:
            mask = [isinstance(c, CategoryColumn) for c in self.converter_.schema.features]
            self.estimator_ = default_class(categorical_features=mask, random_state=self.seed)
        else:
            self.estimator_ = base.clone(self.estimator)
        inputs = self._encode_features(converted[self._get_feature_names()])
        if weights is None and self.weight_column is not None and not self.reweight:
            weights = table[self.weight_column]
        parsed = None if weights is None else parse_weights(weights, "`sample_weight`")
        if self.reweight:  # the new column includes any `weight_column`
            parsed = converted[WEIGHT_COLUMN].to_numpy() * (1 if parsed is None else parsed)
        fit_weighted(self.estimator_, inputs, converted[self.target].to_numpy(), parsed)
        return self

    def _encode_features(self, features: pd.DataFrame) -> pd.DataFrame | np.ndarray:
        """Encode `features` for the default model. A user's `estimator` takes the DataFrame."""
        if self.estimator is not None:
            return features
        columns = self.converter_.schema.features
        return np.column_stack([column.encode(features[column.name]) for column in columns])

    def _call_estimator(
        self, method_name: str, X: TableLike, groups: TableLike | None
    ) -> np.ndarray:
        inputs = self._encode_features(self._convert_features(X, groups))
        return np.asarray(getattr(self.estimator_, method_name)(inputs))

    def predict(self, X: TableLike, *, sensitive_features: TableLike | None = None) -> np.ndarray:
        """Convert `X`, of shape [rows, columns], and return predictions of shape [rows]."""
        return self._call_estimator("predict", X, sensitive_features)

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: TableLike | None = None,
    ) -> float:
        """The accuracy of a classifier's predictions, or the R² of a regressor's."""
        metric = accuracy_score if base.is_classifier(self) else r2_score
        predictions = self.predict(X, sensitive_features=sensitive_features)
        return float(metric(y, predictions, sample_weight=sample_weight))


def _align_groups(
    sensitive_features: TableLike, X: TableLike, table: pd.DataFrame, names: Sequence[str] | str
) -> pd.DataFrame:
    """`sensitive_features` with the index of `table`. Columns without names get `names`, or new ones."""
    values = to_pandas(sensitive_features)
    groups = pd.DataFrame(
        values if isinstance(values, pd.DataFrame | pd.Series) else np.asarray(values)
    )
    require_aligned_rows(
        X if isinstance(X, pd.DataFrame) else table.index,
        values if hasattr(values, "iloc") else groups.index,
    )
    names = [names] if isinstance(names, str) else list(names)
    if len(names) not in (0, groups.shape[1]):
        raise InputError(
            f"`sensitive_features` must have the {len(names)} columns {names}. Received: shape={groups.shape}"
        )
    own = [str(name) if isinstance(name, str) else f"sensitive_{name}" for name in groups]
    if names and set(own) != set(names):
        if len(names) > 1 and isinstance(groups.columns[0], str):
            raise InputError(f"`sensitive_features` must have the columns {names}. Received: {own}")
        own = names
    return groups.set_axis(own, axis=1).set_axis(table.index)


def _has_estimator_method(name: str) -> Callable[[_BaseConvertedModel], bool]:
    return lambda model: model.estimator is None or hasattr(model.estimator, name)


class ConvertedClassifier(base.ClassifierMixin, _BaseConvertedModel):
    """A classifier that is trained on converted features, and on converted or weighted labels.

    Args:
        estimator: A classifier that takes a DataFrame. It also steers and checks the converter.
            By default, histogram gradient boosting.
        run_eagerly: Train the converter without compiling a graph, for debugging.
        **settings: The fields of `keras_fairpre.Settings`.

    Attributes:
        converter_: The fitted `TabularConverter`.
        check_: The result of its check, with the verdict.
        estimator_: The fitted clone of `estimator`.
        classes_: The class labels, of shape [classes].
    """

    score = _BaseConvertedModel.score  # the mixin's would not pass `sensitive_features` on

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: TableLike | None = None,
    ) -> Self:
        """Fit the converter, then train `estimator` on its output.

        Args:
            X: Features and sensitive columns, of shape [rows, columns].
            y: Class labels, of shape [rows].
            sample_weight: Sampling weights, of shape [rows].
            sensitive_features: The sensitive columns, if `X` lacks them.

        Returns:
            This classifier.
        """
        if y is not None:
            check_classification_targets(y)
        self._fit_pipeline(
            X,
            y,
            sample_weight,
            sensitive_features,
            "classification",
            HistGradientBoostingClassifier,
        )
        self.classes_ = self.estimator_.classes_
        return self

    @available_if(_has_estimator_method("predict_proba"))
    def predict_proba(
        self, X: TableLike, *, sensitive_features: TableLike | None = None
    ) -> np.ndarray:
        """Convert `X`, of shape [rows, columns], and return probabilities, [rows, classes]."""
        return self._call_estimator("predict_proba", X, sensitive_features)

    @available_if(_has_estimator_method("decision_function"))
    def decision_function(
        self, X: TableLike, *, sensitive_features: TableLike | None = None
    ) -> np.ndarray:
        """Convert `X`, and return scores of shape [rows, classes], or [rows] for two classes."""
        return self._call_estimator("decision_function", X, sensitive_features)


class ConvertedRegressor(base.RegressorMixin, _BaseConvertedModel):
    """A regressor that is trained on converted features and converted targets.

    Args:
        estimator: A regressor that takes a DataFrame. It also steers and checks the converter.
            By default, histogram gradient boosting.
        run_eagerly: Train the converter without compiling a graph, for debugging.
        **settings: The fields of `keras_fairpre.Settings`.

    Attributes:
        converter_: The fitted `TabularConverter`.
        check_: The result of its check, with the verdict.
        estimator_: The fitted clone of `estimator`.
    """

    score = _BaseConvertedModel.score

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: TableLike | None = None,
    ) -> Self:
        """Fit the converter, then train `estimator` on its output.

        Args:
            X: Features and sensitive columns, of shape [rows, columns].
            y: Targets, of shape [rows].
            sample_weight: Sampling weights, of shape [rows].
            sensitive_features: The sensitive columns, if `X` lacks them.

        Returns:
            This regressor.
        """
        return self._fit_pipeline(
            X, y, sample_weight, sensitive_features, "regression", HistGradientBoostingRegressor
        )
