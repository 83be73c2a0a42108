"""The schema of a table: each column's role and levels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import JsonValue

from keras_fairpre.errors import format_values
from keras_fairpre.schema.columns import CategoryColumn, Column, NumberColumn
from keras_fairpre.schema.groups import BAND_COUNT, Groups, get_level_bands
from keras_fairpre.schema.links import ColumnGroup, Link
from keras_fairpre.schema.names import normalize_column_names
from keras_fairpre.schema.outcomes import find_positive_class
from keras_fairpre.schema.records import get_adapter
from keras_fairpre.schema.relations import Relations
from keras_fairpre.settings.criteria import Criterion

_MAX_EXACT_FLOAT = 1e15  # float64 holds 15 decimal digits
_MIN_WATCHED_SHARE = 0.01
_SHORT_INTEGER = re.compile(r"-?(0|[1-9]\d{0,8})")


@dataclass(frozen=True)
class Schema:
    """The fitted columns of a table, by role.

    Attributes:
        features: Sorted by name, so that the order of a file's columns has no effect.
        groups: The sensitive columns and their combinations.
        target: The label column.
        id: The name of the id column, if there is one.
        mutable_names: The features that the converter may change.
        blind: Whether the converter's input excludes the sensitive columns.
        links: The sets of features that change together.
        within: The features whose bands define strata.
        unused_names: The features of a wide table that the networks ignore.
        relations: What holds between a row's cells, and involves a mutable or monotone column.
        protected_names: The features that are frozen and watched because of their names.
        monotone_names: The features whose order conversion keeps.
        shifted_levels: For each mutable feature that shifts as a whole, before any cell is
            replaced: the levels that take part, in their order.
        tilt: What a closed form gives training rows, "labels" or "weights"; or "" for neither.
    """

    features: list[Column]
    groups: Groups
    target: Column
    id: str | None
    mutable_names: list[str]
    blind: bool
    links: list[Link] = field(default_factory=list)
    within: list[str] = field(default_factory=list)
    unused_names: list[str] = field(default_factory=list)
    relations: Relations = field(default_factory=Relations)
    protected_names: list[str] = field(default_factory=list)
    monotone_names: list[str] = field(default_factory=list)
    shifted_levels: dict[str, list[int]] = field(default_factory=dict)
    tilt: str = ""

    @property
    def columns(self) -> list[Column]:
        """Every learned column, in the order of a training batch."""
        return [*self.features, *self.groups.columns, self.target]

    @property
    def input_columns(self) -> list[Column]:
        """The feature converter's input: the first columns of a training batch."""
        return self.features if self.blind else self.columns[:-1]

    @property
    def label_input_columns(self) -> list[Column]:
        """The label converter's input."""
        return [*self.features, self.target] if self.tilt else self.columns

    @property
    def exported_branch(self) -> str:
        """What an export computes: "features", or "labels" if weights are all that there is."""
        return "labels" if self.tilt == "weights" and not self.mutable_names else "features"

    @property
    def network_input_columns(self) -> list[Column]:
        """The input that may decide a move: no monotone column, and none that follows from one."""
        hidden = set(self.monotone_names)
        ties = [link.names for link in self.links] + [f.names for f in self.relations.formulas]
        hidden = hidden.union(*(names for names in ties if hidden.intersection(names)))
        hidden.update(self.unused_names)
        return [column for column in self.input_columns if column.name not in hidden]

    @property
    def mutable_columns(self) -> list[Column]:
        """The feature converter's output."""
        return self._select_features(self.mutable_names)

    @property
    def shifted_columns(self) -> list[Column]:
        """The columns of `shifted_levels`."""
        return self._select_features(self.shifted_levels)

    @property
    def replaced_columns(self) -> list[Column]:
        """The mutable columns, without those that only shift."""
        return self._select_features(set(self.mutable_names) - set(self.unused_names))

    def _select_features(self, names: Iterable[str]) -> list[Column]:
        return [self.features[index] for index in sorted(map(self.get_column_index, names))]

    @property
    def column_groups(self) -> list[ColumnGroup]:
        """What the feature converter moves: single columns, then links."""
        links = [link for link in self.links if set(link.names) & set(self.mutable_names)]
        linked = {name for link in links for name in link.names}
        return [*(column for column in self.moved_columns if column.name not in linked), *links]

    @property
    def moved_columns(self) -> list[Column]:
        """The replaced columns that no formula computes."""
        results = {formula.result for formula in self.relations.formulas}
        return [column for column in self.replaced_columns if column.name not in results]

    def get_watched_names(self, watch: Sequence[str]) -> list[str]:
        """`watch`, and the protected columns that have a second group to compare."""
        columns = (self.features[self.get_column_index(name)] for name in self.protected_names)
        return [*watch, *(c.name for c in columns if sorted(c.shares)[-2] >= _MIN_WATCHED_SHARE)]

    @property
    def float_column_names(self) -> list[str]:
        """The columns whose cells a float holds exactly: amounts, and classes such as 0 and 1."""
        return [column.name for column in self.columns if self._is_exact_as_float(column)]

    def _is_exact_as_float(self, column: Column) -> bool:
        if isinstance(column, NumberColumn):
            return (
                not (column.dates or column.words)
                and max(-column.low, column.high) < _MAX_EXACT_FLOAT
            )
        return column is self.target and all(map(_SHORT_INTEGER.fullmatch, column.labels))

    def get_column_index(self, name: str) -> int:
        """The index of the column `name` in `columns`."""
        return self._column_indices[name]

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {column.name: index for index, column in enumerate(self.columns)}

    @property
    def class_count(self) -> int:
        """The number of classes, or 0 for regression."""
        return len(self.target.labels) if isinstance(self.target, CategoryColumn) else 0

    def align_column_names(self, table: pd.DataFrame, others: Sequence[str] = ()) -> pd.DataFrame:
        """`table`, with its column names matched to the schema's and to `others`."""
        names = [column.name for column in self.columns]
        return normalize_column_names(table, [*names, *filter(None, [self.id]), *others])

    def get_strata_shape(self, criterion: Criterion) -> tuple[int, ...]:
        """The number of label bands, then of bands of each column in `within`."""
        columns = [self.columns[self.get_column_index(name)] for name in self.within]
        bands = [self.get_label_bands(criterion), *map(get_level_bands, columns)]
        return tuple(int(band.max()) + 1 for band in bands)

    def count_strata(self, criterion: Criterion) -> int:
        """The number of strata within which groups are compared."""
        return int(np.prod(self.get_strata_shape(criterion)))

    def get_label_bands(self, criterion: Criterion) -> np.ndarray:
        """The band of each of the target's levels."""
        bands = (get_level_bands(self.target, BAND_COUNT) - 1).clip(0)
        return criterion.select_bands(bands, self.mask_positive_levels(criterion.positive))

    def get_stratum_bands(self, criterion: Criterion) -> np.ndarray:
        """The label band of each stratum."""
        return np.indices(self.get_strata_shape(criterion))[0].ravel()

    def mask_compared_strata(self, criterion: Criterion) -> np.ndarray:
        """A mask of the strata within which groups are compared."""
        return ~np.isin(self.get_stratum_bands(criterion), criterion.ignored_bands)

    def mask_positive_levels(self, positive: str | None) -> np.ndarray:
        """A mask of the target's levels of the positive class, or on its side of the median."""
        index, shares = find_positive_class(self.target, positive), np.array(self.target.shares[1:])
        if self.class_count:
            return np.r_[False, np.arange(self.class_count) == index]
        return np.r_[False, (np.cumsum(shares) - shares / 2 > shares.sum() / 2) == index]

    def mask_selected_ends(self, positive: str | None) -> np.ndarray:
        """Shape [outputs, 2]: whether a selection may take a score's highest values, and its lowest."""
        ends = np.full((self.class_count if self.class_count > 2 else 1, 2), positive is None)
        index = find_positive_class(self.target, positive)
        ends[(index, 0) if self.class_count > 2 else (0, 1 - index)] = True
        return ends

    def format_positive(self, positive: str | None) -> str:
        """The display text of the positive class."""
        index = find_positive_class(self.target, positive)
        if isinstance(self.target, CategoryColumn):
            return self.target.labels[index]
        return "above the median" if index else "below the median"

    def format_conditions(self, criterion: Criterion) -> list[str]:
        """The display text of what is held fixed when groups are compared."""
        condition = criterion.condition.format(positive=self.format_positive(criterion.positive))
        return [*filter(None, [condition]), *self.within]

    def describe(self, max_columns: int = 40) -> str:
        """Display text: the role and the kind of the first `max_columns` columns, then the rules."""
        task = f"{self.class_count} classes" if self.class_count else "regression"
        rows = [(self.target.name, f"target, {task}")]
        for column in self.groups.columns:
            kind = "a group's probability" if self.groups.is_estimated else column.describe()
            rows.append((column.name, f"sensitive, {kind}"))
        for column in self.features:
            note = "" if column.name in self.mutable_names else ", never changed"
            rows.append((column.name, column.describe() + note))
        width = max(len(name) for name, _ in rows[:max_columns])
        lines = [f"  {name:{width}}  {text}" for name, text in rows[:max_columns]]
        rest = [f"  and {len(rows) - max_columns} more"] if len(rows) > max_columns else []
        return "\n".join(["Columns:", *lines, *rest, *self.describe_rules(max_columns)])

    def describe_rules(self, max_lines: int = 40) -> list[str]:
        """Lines of display text: the protected columns, the links and the relations."""
        lines = [f"Linked, so that they stay consistent: {link.describe()}" for link in self.links]
        lines += [f"Kept in every row: {relation}" for relation in self.relations]
        if len(lines) > max_lines:
            lines[max_lines:] = [f"and {len(lines) - max_lines} more"]
        if names := format_values(list(self.shifted_levels)):
            lines.append(f"Shifted toward one distribution for all groups: {names}")
        if names := format_values(self.protected_names):
            lines.append(f"Protected, so frozen and watched unless in `mutable_columns`: {names}")
        return lines

    def to_dict(self) -> dict[str, Any]:
        """The schema as plain JSON values."""
        return {
            "features": [_dump_column(column) for column in self.features],
            "sensitive": [_dump_column(column) for column in self.groups.columns],
            "groups": self.groups.combinations,
            "target": _dump_column(self.target),
            "id": self.id,
            "movable": self.mutable_names,
            "blind": self.blind,
            "links": [vars(k) | {"columns": k.names} for k in self.links],
            "within": self.within,
            "unread": self.unused_names,
            "relations": self.relations.to_dict(),
            "protected": self.protected_names,
            "monotone": self.monotone_names,
            "shifted": self.shifted_levels,
            "tilt": self.tilt,
            "reliability": self.groups.reliability,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        load_column = get_adapter(Column).validate_python
        features = {column["name"]: load_column(column) for column in stored["features"]}
        links = [
            Link(**link | {"columns": [features[name] for name in link["columns"]]})
            for link in stored["links"]
        ]
        return cls(
            features=list(features.values()),
            groups=Groups(
                list(map(load_column, stored["sensitive"])), stored["groups"], stored["reliability"]
            ),
            target=load_column(stored["target"]),
            id=stored["id"],
            mutable_names=stored["movable"],
            blind=stored["blind"],
            links=links,
            within=stored["within"],
            unused_names=stored["unread"],
            relations=Relations.from_dict(stored["relations"]),
            protected_names=stored["protected"],
            monotone_names=stored["monotone"],
            shifted_levels=stored["shifted"],
            tilt=stored["tilt"],
        )


def _dump_column(column: Column) -> dict[str, JsonValue]:
    return {"kind": column.kind, **get_adapter(type(column)).dump_python(column, by_alias=True)}
