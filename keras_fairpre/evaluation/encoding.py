"""Encode canonical values for estimators: standardised numbers and one-hot categories, by name."""

import re
from collections.abc import Sequence
from itertools import count

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from keras_fairpre.schema import CategoryColumn, Column

_MAX_CODES = 12  # whole numbers with more values are read as quantities
_RESTRICTIVE_LIBRARIES = {"xgboost", "lightgbm"}
_RESERVED_CHARACTERS = re.compile(r'[\[\]<{}":,\r\n]')  # one of those libraries rejects each


def fit_encoder(
    columns: Sequence[Column], train: np.ndarray, one_hot_integers: bool = True
) -> ColumnTransformer:
    """Fit the usual encoding. With `one_hot_integers`, a few whole numbers are taken for codes."""
    train = replace_infinities(train)
    codes = [
        index
        for index, column in enumerate(columns)
        if isinstance(column, CategoryColumn)
        or (one_hot_integers and _holds_codes(train[:, index]))
    ]
    numbers = [index for index in range(len(columns)) if index not in codes]
    scaling = make_pipeline(
        SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler()
    )
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype="float32")
    return ColumnTransformer([("numbers", scaling, numbers), ("codes", one_hot, codes)]).fit(train)


def replace_infinities(matrix: np.ndarray) -> np.ndarray:
    """`matrix` with NaN for each infinity, which the encoder rejects."""
    return np.where(np.isinf(matrix), np.nan, matrix)


def get_feature_names(
    encoder: ColumnTransformer, columns: Sequence[Column], estimator: BaseEstimator
) -> list[str]:
    """A unique name for each output of `encoder`: numbers, missing indicators, one-hot columns.

    A number keeps its column's name, unless `estimator` would reject that name.
    """
    (_, scaling, numbers), (_, one_hot, codes) = encoder.transformers_[:2]
    number_names = [columns[index].name for index in numbers]
    derived_names = []
    if numbers:
        derived_names += [f"{number_names[k]}_missing" for k in scaling[0].indicator_.features_]
    if codes:
        derived_names += [
            _format_one_hot_name(columns[index], value)
            for index, values in zip(codes, one_hot.categories_, strict=True)
            for value in values
        ]
    if list_libraries(estimator) & _RESTRICTIVE_LIBRARIES:
        return _append_unique_names([], number_names + derived_names)
    return _append_unique_names(number_names, derived_names)


def _holds_codes(values: np.ndarray) -> bool:
    distinct = np.unique(values[~np.isnan(values)])
    return len(distinct) <= _MAX_CODES and not (distinct % 1).any()


def _format_one_hot_name(column: Column, value: float) -> str:
    label = (
        column.format_level(int(value)) if isinstance(column, CategoryColumn) else f"{value:.0f}"
    )
    return f"{column.name}_{label}"


def list_components(estimator: BaseEstimator) -> list[BaseEstimator]:
    """`estimator`, and every one that is nested in it."""
    candidates = (estimator, *estimator.get_params().values())
    return [c for c in candidates if hasattr(c, "get_params") and not isinstance(c, type)]


def list_libraries(estimator: BaseEstimator) -> set[str]:
    """The top-level packages of the classes and base classes of its components."""
    bases = (base for component in list_components(estimator) for base in type(component).__mro__)
    return {base.__module__.partition(".")[0] for base in bases}


def _append_unique_names(fixed_names: list[str], new_names: list[str]) -> list[str]:
    """Append `new_names`, with "_" for reserved characters and a numeric suffix on duplicates."""
    # LightGBM reads a space as "_", so names that differ only in that are duplicates.
    names, used = list(fixed_names), {name.replace(" ", "_") for name in fixed_names}
    for name in new_names:
        stem = candidate = _RESERVED_CHARACTERS.sub("_", name)
        suffixes = count(2)
        while candidate.replace(" ", "_") in used:
            candidate = f"{stem}_{next(suffixes)}"
        names.append(candidate)
        used.add(candidate.replace(" ", "_"))
    return names
