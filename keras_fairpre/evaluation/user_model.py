"""The user's own downstream model, trained on rows in the names and dtypes of their table."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from keras_fairpre.errors import InputError
from keras_fairpre.evaluation.downstream_models import DownstreamModel, Trainer, train_estimator
from keras_fairpre.evaluation.encoding import list_components, list_libraries
from keras_fairpre.schema import CategoryColumn, Column, EncodedTable, NumberColumn, Schema, cells

_MAX_CAUSE_LENGTH = 300


class UserModel:
    """Trains copies of `downstream_model`.

    Args:
        trainer: An estimator, or a function of (X, y) that returns a fitted model or its scorer.
        schema: The table's columns.
        source: The table as it was given.
    """

    def __init__(self, trainer: Trainer, schema: Schema, source: pd.DataFrame) -> None:
        if isinstance(trainer, type) or not (hasattr(trainer, "fit") or callable(trainer)):
            raise InputError(
                "`downstream_model` must be an estimator instance, or a function of (X, y) that "
                f"trains one. Received: {trainer!r}"
            )
        self.trainer, self.schema = trainer, schema
        is_estimator, columns = hasattr(trainer, "fit"), {c.name: c for c in schema.features}
        components = list_components(trainer) if is_estimator else []
        has_preprocessor = any(map(_is_preprocessor, components))
        is_native = not has_preprocessor and (
            not is_estimator or any(map(_reads_categories, components))
        )
        self._decoders = {
            name: _create_decoder(columns[name], source[name], is_native)
            for name in source
            if name in columns
        }
        # XGBoost needs class indices, and a function may call it.
        self._decode_labels = None
        if schema.class_count and is_estimator and "xgboost" not in list_libraries(trainer):
            self._decode_labels = _create_decoder(schema.target, source[schema.target.name], False)
        self._reads_any_table = has_preprocessor or is_native

    def __repr__(self) -> str:
        """The names of its classes, or of the function. Parameters could hold data."""
        trainer = self.trainer
        if isinstance(trainer, Pipeline):
            return f"pipeline of {', '.join(type(step).__name__ for _, step in trainer.steps)}"
        if hasattr(trainer, "fit"):
            return type(trainer).__name__
        function = trainer.func if isinstance(trainer, partial) else trainer
        return f"model from {getattr(function, '__name__', type(function).__name__)}"

    def train(self, rows: EncodedTable) -> DownstreamModel:
        """Train a copy on `rows`."""
        try:
            if not self._can_read(rows):
                return train_estimator(self.trainer, rows, False, self._decode_labels)
            return DownstreamModel(self.trainer, rows, self._decode_features, self._decode_labels)
        except Exception as error:  # a user's code may raise anything
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:_MAX_CAUSE_LENGTH]}"
            raise InputError(f"`downstream_model` failed to train. {cause}") from error

    def _decode_features(self, rows: EncodedTable) -> pd.DataFrame:
        return pd.DataFrame({name: f(rows.get_values(name)) for name, f in self._decoders.items()})

    def _can_read(self, rows: EncodedTable) -> bool:
        """A bare estimator reads only numbers, and only some read missing ones."""
        if self._reads_any_table:
            return True
        has_missing = any(isinstance(c, NumberColumn) and c.shares[0] for c in self.schema.features)
        allows_missing = (
            isinstance(self.trainer, BaseEstimator) and get_tags(self.trainer).input_tags.allow_nan
        )
        is_numeric = all(map(types.is_numeric_dtype, self._decode_features(rows[:1]).dtypes))
        return is_numeric and (allows_missing or not has_missing)


def _is_preprocessor(component: object) -> bool:
    """Whether a step may turn text into numbers."""
    if not hasattr(component, "transform"):
        return False
    if isinstance(component, ColumnTransformer | FunctionTransformer):
        return True
    is_foreign = not type(component).__module__.startswith("sklearn")
    return is_foreign or get_tags(component).input_tags.categorical


def _reads_categories(component: BaseEstimator) -> bool:
    parameters = component.get_params(deep=False)
    is_enabled = parameters.get("enable_categorical") or "categorical_features" in parameters
    return bool(is_enabled) or "lightgbm" in list_libraries(component)


def _create_decoder(
    column: Column, source: pd.Series, is_native: bool
) -> Callable[[np.ndarray], pd.Series]:
    """A function from canonical values to cells. `is_native` gives text as the dtype `category`."""
    if isinstance(column, NumberColumn):
        return partial(_decode_numbers, column, source, is_native)
    levels, first_rows = np.unique(column.encode(source).astype(int), return_index=True)
    examples = source.iloc[first_rows].set_axis(levels)
    if isinstance(column, CategoryColumn) and column.holds_numbers:  # a file's cells are text
        examples = pd.to_numeric(examples, errors="coerce")
    elif is_native and not types.is_numeric_dtype(examples):
        examples = examples.astype("category")
    return lambda values: examples.reindex(values.astype(int)).reset_index(drop=True)


def _decode_numbers(
    column: NumberColumn, source: pd.Series, is_native: bool, values: np.ndarray
) -> pd.Series:
    if column.dates and not is_native:
        dates = pd.Series(pd.to_datetime(values, unit="D", utc=True))
        if types.is_datetime64_any_dtype(source):
            return dates.dt.tz_convert(source.dt.tz)
        return dates.dt.strftime("%Y-%m-%d")
    has_own_dtype = cells.has_number_dtype(source) and not np.isnan(values).any()
    return pd.Series(values).astype(source.dtype if has_own_dtype else float)
