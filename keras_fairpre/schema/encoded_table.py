"""A table as canonical values: validated and encoded once, then read by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from keras_fairpre.errors import collect_faults, require_columns
from keras_fairpre.schema import group_probabilities as estimated
from keras_fairpre.schema.cells import TableLike, parse_column
from keras_fairpre.schema.columns import Column
from keras_fairpre.schema.groups import get_level_bands
from keras_fairpre.schema.hashing import hash_ids
from keras_fairpre.schema.known_groups import require_known_groups
from keras_fairpre.schema.sampling_design import parse_weights
from keras_fairpre.schema.schema import Schema
from keras_fairpre.settings.criteria import Criterion

_ARRAY_FIELDS = ("features", "sensitive", "target", "keys", "weights", "memberships")


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """Rows of canonical values, as float64. Indexing selects rows.

    Attributes:
        features: Shape [rows, len(schema.features)].
        sensitive: Shape [rows, len(schema.groups.columns)].
        target: Shape [rows].
        keys: Shape [rows]: the hash of each row's id, or 0 if the schema has none.
        weights: Shape [rows]: the sampling weights, or 1.
        memberships: Shape [rows, groups] if the groups are probabilities, and else [rows, 0].
    """

    schema: Schema
    features: np.ndarray
    sensitive: np.ndarray
    target: np.ndarray
    keys: np.ndarray
    weights: np.ndarray
    memberships: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAY_FIELDS})

    def concat(self, *others: Self) -> Self:
        """These rows, followed by those of `others`."""
        tables = (self, *others)
        arrays = (np.concatenate([getattr(t, name) for t in tables]) for name in _ARRAY_FIELDS)
        return type(self)(self.schema, *arrays)

    def get_values(self, name: str) -> np.ndarray:
        """A view of the column `name`, of shape [rows]."""
        index, feature_count = self.schema.get_column_index(name), len(self.schema.features)
        if index < feature_count:
            return self.features[:, index]
        is_target = name == self.schema.target.name
        return self.target if is_target else self.sensitive[:, index - feature_count]

    def replace_values(self, columns: Mapping[str, np.ndarray | float]) -> Self:
        """A copy in which the named columns hold other values."""
        copy = self.concat()
        for name, values in columns.items():
            copy.get_values(name)[:] = values
        return copy

    def fill_values(self, columns: Mapping[str, np.ndarray]) -> Self:
        """`replace_values`, where NaN keeps a cell."""
        return self.replace_values(
            {name: np.where(np.isnan(v), self.get_values(name), v) for name, v in columns.items()}
        )

    def mask_changed_features(self, converted: Self) -> np.ndarray:
        """Shape [rows, features]: the cells that differ in `converted`, which removes no value."""
        return np.asarray((self.features != converted.features) & ~np.isnan(converted.features))

    def to_matrix(self) -> np.ndarray:
        """The input of training: `schema.columns`, then the key."""
        return np.column_stack([self.features, self.sensitive, self.target, self.keys])

    def to_label_input(self) -> np.ndarray:
        """The input of the label converter: `schema.label_input_columns`, then the key."""
        sensitive = [] if self.schema.tilt else [self.sensitive]
        return np.column_stack([self.features, *sensitive, self.target, self.keys])

    def to_converter_input(self) -> np.ndarray:
        """The input of the feature converter: `schema.input_columns`, then the key."""
        sensitive = [] if self.schema.blind else [self.sensitive]
        return np.column_stack([self.features, *sensitive, self.keys])

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's group index, or -1 for a combination that training did not hold."""
        return self.schema.groups.get_indices(self.sensitive)

    def get_memberships(self) -> np.ndarray:
        """[rows, groups]: each row's weight in each group's means."""
        if self.schema.groups.is_estimated:
            return self.memberships
        return np.eye(len(self.schema.groups.combinations))[self.groups]

    @property
    def labels(self) -> np.ndarray:
        """Each row's class index, counted from 0, or its regression target."""
        return self.target.astype(int) - 1 if self.schema.class_count else self.target

    @property
    def has_label(self) -> np.ndarray:
        """A mask of the rows whose label is known."""
        return self.target > 0 if self.schema.class_count else np.isfinite(self.target)

    @property
    def is_usable(self) -> np.ndarray:
        """A mask of the rows whose label and group are known, and whose weight is above 0."""
        return self.has_label & (self.groups >= 0) & (self.weights > 0)

    @property
    def sample_weight(self) -> np.ndarray | None:
        """`weights`, or None if all are 1."""
        return None if (self.weights == 1).all() else self.weights

    def read_weights(self, table: TableLike, name: str | None) -> Self:
        """A copy with the weights in the column `name` of `table`, unless that is None."""
        if name is None:
            return self
        require_columns([name], table, "named in `weight_column`")
        return replace(self, weights=parse_weights(parse_column(table[name]), repr(name)))

    def get_bands(self, name: str) -> np.ndarray:
        """Each row's band of the column `name`."""
        column = self.schema.columns[self.schema.get_column_index(name)]
        return get_level_bands(column)[column.get_levels(self.get_values(name))]

    def get_strata(self, criterion: Criterion) -> np.ndarray:
        """Each row's stratum: its bands of the true label and of `within`."""
        schema = self.schema
        label_bands = schema.get_label_bands(criterion)[schema.target.get_levels(self.target)]
        bands = (label_bands, *map(self.get_bands, schema.within))
        return np.asarray(np.ravel_multi_index(bands, schema.get_strata_shape(criterion)))

    def get_compared_strata(self, criterion: Criterion) -> np.ndarray:
        """`get_strata`, with -1 for the rows that `criterion` does not compare."""
        strata = self.get_strata(criterion)
        return np.where(self.schema.mask_compared_strata(criterion)[strata], strata, -1)

    def get_subgroups(self, criterion: Criterion) -> np.ndarray:
        """Each row's group within its stratum as one index, or -1 for an unknown group."""
        subgroups = self.get_strata(criterion) * len(self.schema.groups.combinations) + self.groups
        return np.where(self.groups < 0, -1, subgroups)


def encode_table(
    schema: Schema, table: TableLike, columns: Sequence[Column] | None = None
) -> EncodedTable:
    """Validate and encode a table.

    Args:
        schema: The columns' roles and levels.
        table: Rows under the schema's column names.
        columns: The columns to read; None reads all. The others are filled with 0.

    Returns:
        The rows as canonical values.
    """
    columns = schema.columns if columns is None else columns
    names = [column.name for column in columns] + ([] if schema.id is None else [schema.id])
    require_columns(names, table, "the converter reads it")
    row_count = len(table[next(iter(table))].cells) if isinstance(table, Mapping) else len(table)
    features = np.zeros((row_count, len(schema.features)), order="F")  # filled by column
    sensitive = np.zeros((row_count, len(schema.groups.columns)))
    keys = np.zeros(row_count) if schema.id is None else hash_ids(table[schema.id]).astype(float)
    memberships, groups = np.zeros((row_count, 0)), schema.groups
    if groups.is_estimated and groups.columns[0] in columns:
        probabilities = estimated.read_probabilities(table, [c.name for c in groups.columns])
        sensitive = estimated.draw_indicators(probabilities)
        memberships = estimated.compute_memberships(probabilities)
        columns = [column for column in columns if column not in groups.columns]
    encoded = EncodedTable(
        schema, features, sensitive, np.zeros(row_count), keys, np.ones(row_count), memberships
    )
    with collect_faults() as catch_fault:
        for column in columns:
            with catch_fault():
                parsed = parse_column(table[column.name])
                encoded.get_values(column.name)[:] = values = column.encode(parsed)
                if any(column is other for other in schema.groups.columns):
                    require_known_groups(column, parsed.cells, values)
    return encoded
