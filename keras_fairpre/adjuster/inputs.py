"""Validate and encode an adjuster's inputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field

from keras_fairpre.errors import InputError, format_values, require_columns
from keras_fairpre.metrics.gaps import TableLike
from keras_fairpre.schema import MIN_INDIVIDUALS, cells, hashing, to_pandas

MAX_VALUES = 1000  # an attribute with more is probably continuous
MAX_INTERSECTIONS = 5000


def validate_scores(scores: ArrayLike) -> np.ndarray:
    """Return `scores` as finite floats of shape [rows], or raise InputError."""
    values = np.asarray(scores)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise InputError(
            "The scores must have shape [rows]; from predict_proba, take [:, 1]. "
            f"Received: scores.shape={values.shape}"
        )
    values = values.ravel()
    numbers = cells.parse_numbers(pd.Series(values + 0 if values.dtype == bool else values))[0]
    if not (is_finite := np.isfinite(numbers)).all():
        value = str(values[is_finite.argmin()])
        raise InputError(f"Each score must be a finite number. Received: {value!r}")
    return numbers


def compute_tie_breakers(ids: ArrayLike, seed: int) -> np.ndarray:
    """Hash each id to a number in (0, 1)."""
    keys = hashing.hash_ids(pd.Series(np.asarray(ids), name=getattr(ids, "name", "ids")))
    return np.asarray((hashing.mix_bits(keys ^ hashing.generate_salts(1, seed)) + 0.5) / 2**32)


def to_attribute_frame(sensitive_features: TableLike) -> pd.DataFrame:
    """Return a frame with string column names. Unnamed columns become "0", "1", ..."""
    frame = pd.DataFrame(to_pandas(sensitive_features))
    return frame.set_axis([str(name) for name in frame.columns], axis=1)


@dataclass(frozen=True)
class Attributes:
    """The sensitive attributes' values, and the intersections of them that were fitted.

    A value or an intersection with fewer than `MIN_INDIVIDUALS` rows is rare, and is omitted. Only
    the share of such rows is kept, rounded up to a whole percent. Format version 1 omits no group,
    and lacks the last three fields.

    Attributes:
        names: The attributes' names.
        values: Each attribute's values. A value's index is its code.
        intersection_codes: Sorted value codes, of shape [intersections, attributes].
        row_count: The number of fitted rows in the intersections, or 0 if unknown.
        rare_value_shares: By attribute, the share of rows with a rare value.
        rare_intersection_share: The share of rows in a rare intersection of stored values.
    """

    names: list[str]
    values: list[list[str]]
    intersection_codes: Annotated[list[list[int]], Field(alias="cells")]
    row_count: int = 0
    rare_value_shares: list[float] = Field(default_factory=lambda data: [0.0] * len(data["names"]))
    rare_intersection_share: float = 0.0

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> tuple[Self, np.ndarray]:
        """Return the attributes, and each row's intersection index, or -1 for a rare group."""
        if frame.empty:
            raise InputError("There are no scores to fit on.")
        values, code_arrays = zip(*(_infer_values(c) for _, c in frame.items()), strict=True)
        codes, shape = np.array(code_arrays), [max(len(labels), 1) for labels in values]
        has_values = (codes >= 0).all(0)
        row_keys = np.ravel_multi_index(tuple(codes.compress(has_values, 1)), shape)
        key_indices, keys = pd.factorize(row_keys, sort=True)
        if len(keys) > MAX_INTERSECTIONS:
            raise InputError(
                f"The attributes form {len(keys)} intersections, and the limit is "
                f"{MAX_INTERSECTIONS}; merge values."
            )
        is_stored = np.bincount(key_indices) >= MIN_INDIVIDUALS
        if not is_stored.any():
            raise InputError(
                f"No group of {format_values(frame.columns)} has {MIN_INDIVIDUALS} rows; fit on "
                "more scores, or merge values."
            )
        row_intersections = np.full(len(frame), -1)
        row_intersections[has_values] = _renumber_codes(is_stored)[key_indices]
        return cls(
            names=list(frame.columns),
            values=list(values),
            intersection_codes=np.column_stack(np.unravel_index(keys[is_stored], shape)).tolist(),
            row_count=int((row_intersections >= 0).sum()),
            rare_value_shares=[_compute_rounded_share(mask) for mask in codes < 0],
            rare_intersection_share=_compute_rounded_share(has_values & (row_intersections < 0)),
        ), row_intersections

    @cached_property
    def intersections(self) -> np.ndarray:
        """`intersection_codes` as an array."""
        return np.array(self.intersection_codes)

    @property
    def shape(self) -> list[int]:
        """Each attribute's number of values."""
        return [len(values) for values in self.values]

    @property
    def keys(self) -> np.ndarray:
        """Each intersection's flat index in an array of shape `shape`."""
        return np.asarray(np.ravel_multi_index(tuple(self.intersections.T), self.shape))

    def select_columns(self, sensitive_features: TableLike) -> pd.DataFrame:
        """Return the attributes' columns, matched by name if named, and else by position."""
        frame = to_attribute_frame(sensitive_features)
        unnamed = [str(index) for index in range(len(self.names))]
        if frame.shape[1] == len(unnamed) and unnamed in (list(frame.columns), self.names):
            frame = frame.set_axis(self.names, axis=1)
        require_columns(self.names, frame.columns, "a sensitive attribute")
        return frame[self.names]

    def encode_rows(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return value codes [rows, attributes] and intersection indices [rows]; -1 if unknown."""
        codes = np.empty((len(self.names), len(frame)), int)
        for attribute, name in enumerate(self.names):
            text_indices, texts = _factorize_attribute(frame[name])
            codes[attribute] = self._encode_values(attribute, texts)[text_indices]
        keys = np.ravel_multi_index(tuple(codes), self.shape, mode="clip")
        return codes.T, pd.Index(self.keys).get_indexer(np.where((codes >= 0).all(0), keys, -1))

    def match_intersections(self, hold_mean: Mapping[str, object]) -> np.ndarray:
        """Return a mask of the intersections that have every value in `hold_mean`."""
        require_columns(map(str, hold_mean), self.names, "named in hold_mean")
        is_match = np.ones(len(self.intersections), bool)
        for name, value in hold_mean.items():
            attribute = self.names.index(str(name))
            is_match &= self.intersections[:, attribute] == self._encode_values(attribute, [value])
        if not is_match.any():
            labels = format_values(label for labels in self.values for label in labels)
            raise InputError(
                f"`hold_mean` must name a group that had {MIN_INDIVIDUALS} rows in the fit; the "
                f"values are {labels}. Received: hold_mean={dict(hold_mean)}"
            )
        return is_match

    def _encode_values(self, attribute: int, values: Sequence[object]) -> np.ndarray:
        codes = {cells.compute_token(v): code for code, v in enumerate(self.values[attribute])}
        return np.array([codes.get(cells.compute_token(value), -1) for value in values], int)


def _infer_values(column: pd.Series) -> tuple[list[str], np.ndarray]:
    """Return the most frequent spelling of each value that is not rare, and row codes or -1."""
    text_indices, texts = _factorize_attribute(column)
    text_counts = np.bincount(text_indices)
    text_tokens = np.array([cells.compute_token(text) for text in texts], object)
    text_codes, tokens = pd.factorize(text_tokens, sort=True)
    if not 2 <= len(tokens) <= MAX_VALUES:
        raise InputError(
            f"The attribute {column.name!r} has {len(tokens)} values, and needs 2 to {MAX_VALUES}; "
            "bin a continuous attribute first."
        )
    spellings = {text_codes[index]: texts[index] for index in text_counts.argsort(kind="stable")}
    is_stored = np.bincount(text_codes, text_counts) >= MIN_INDIVIDUALS
    labels = [cells.normalize_spelling(spellings[code]) for code in np.flatnonzero(is_stored)]
    return labels, _renumber_codes(is_stored)[text_codes][text_indices]


def _renumber_codes(is_kept: np.ndarray) -> np.ndarray:
    """Return consecutive codes for the kept items, and -1 for the others."""
    return np.where(is_kept, np.cumsum(is_kept) - 1, -1)


def _compute_rounded_share(mask: np.ndarray) -> float:
    return math.ceil(100 * np.count_nonzero(mask) / len(mask)) / 100


def _factorize_attribute(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    text_indices, text_series = cells.factorize_as_text(column)
    if (text_series.str.strip() == "").to_numpy()[text_indices].any():
        raise InputError(
            f"The attribute {column.name!r} has missing values; replace them, as with 'unknown'."
        )
    return text_indices, text_series.tolist()[:-1]
