"""Convert a user's table with an inference graph, whichever engine runs it."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError, format_values, join_texts, require_columns
from keras_fairpre.runtime.decisions import DecisionModel, compare_decisions
from keras_fairpre.schema import (
    Column,
    EncodedTable,
    Schema,
    cells,
    encode_table,
    list_index_columns,
    restore_library,
    to_pandas,
)
from keras_fairpre.settings import WEIGHT_COLUMN, Settings

# From canonical values and keys to new values (NaN where kept), and then their probabilities.
type Engine = Callable[[np.ndarray], np.ndarray]
_MAX_LISTED_COLUMNS = 20


@dataclass
class ConversionCounts:
    """The rows, and the cells by column, that a conversion met. Several batches add up."""

    rows: int = 0
    changed: Counter[str] = field(default_factory=Counter)
    unfamiliar: Counter[str] = field(default_factory=Counter)  # rare, unseen or out of range

    def __str__(self) -> str:
        changed = _format_counts(self.changed, lambda count: f"{count / self.rows:.1%}")
        unfamiliar = _format_counts(self.unfamiliar, "{:,}".format)
        text = f"Converted {self.rows:,} rows. Changed: {changed or 'nothing'}."
        return f"{text}\nRare, unseen or out-of-range cells: {unfamiliar}." if unfamiliar else text


def _format_counts(counts: Counter[str], format_count: Callable[[int], str]) -> str:
    texts = [f"{name} {format_count(count)}" for name, count in counts.most_common() if count]
    return join_texts(texts, _MAX_LISTED_COLUMNS)


class _Change(NamedTuple):
    """The `rows` of the column `name` become `values`."""

    name: str
    rows: np.ndarray
    values: pd.Series
    probabilities: np.ndarray


@dataclass(frozen=True)
class Conversion:
    """A fitted converter, reduced to the engine of each branch. None changes nothing."""

    settings: Settings
    schema: Schema
    features: Engine | None = None
    labels: Engine | None = None

    def convert(
        self, table: pd.DataFrame, labels: str | None = None, counts: ConversionCounts | None = None
    ) -> pd.DataFrame:
        """As `TabularConverter.convert`. It adds to any `counts`."""
        return restore_library(self._convert_frame(to_pandas(table), labels, counts), table)

    def _convert_frame(
        self, table: pd.DataFrame, labels: str | None, counts: ConversionCounts | None
    ) -> pd.DataFrame:
        aligned = self._align_table(table)
        encoded = self._encode_table(aligned, labels, counts := counts or ConversionCounts())
        for change in self._compute_changes(aligned, encoded, labels, counts):
            aligned[change.name] = cells.replace_cells(
                aligned[change.name], change.rows, change.values
            )
        is_removed = aligned.columns.isin([*self.settings.sensitive, *self.settings.drop])
        converted = aligned.set_axis(table.columns, axis=1).loc[:, ~is_removed]
        if not (self.settings.reweight and should_convert_labels(self.settings, aligned, labels)):
            return converted
        weights, copies = self._compute_weights(encoded)
        if labels == "resample":
            return converted.iloc[np.repeat(np.arange(len(converted)), copies.astype(int))]
        if (name := self.settings.weight_column) and len(aligned):
            weights = weights * encoded.read_weights(aligned, name).weights
        return converted.assign(**{WEIGHT_COLUMN: weights})

    def explain(
        self, table: pd.DataFrame, labels: str | None = None, model: DecisionModel | None = None
    ) -> pd.DataFrame:
        """As `TabularConverter.explain`, in the order of the rows."""
        changes = self._list_changes(
            aligned := self._align_table(table := to_pandas(table)), labels
        )
        if model is not None and len(table):
            is_feature = aligned.columns.isin([column.name for column in self.schema.features])
            converted, names = self.convert(table, "keep"), list(table.columns[is_feature])
            changes = changes.join(compare_decisions(model, table, converted, names))
        return changes.reset_index(drop=True)

    def _list_changes(self, aligned: pd.DataFrame, labels: str | None) -> pd.DataFrame:
        """The changed cells, indexed by the position of their row."""
        id_name, parts = self.schema.id, []
        encoded = self._encode_table(aligned, labels, counts := ConversionCounts())
        for name, rows, values, probabilities in self._compute_changes(
            aligned, encoded, labels, counts
        ):
            columns = {
                "row": aligned.index[rows].to_flat_index(),
                **({} if id_name is None else {"id": aligned[id_name].array[rows]}),
                "column": name,
                "from": aligned[name].astype(object).to_numpy()[rows],
                "to": values.astype(object).to_numpy(),
                "chance": probabilities,
            }
            parts.append(pd.DataFrame(columns, rows).astype({"from": object, "to": object}))
        if parts:
            return pd.concat(parts).sort_index(kind="stable")
        return pd.DataFrame(
            columns=["row", *["id"] * bool(id_name), "column", "from", "to", "chance"]
        )

    def convert_encoded(self, table: EncodedTable, convert_labels: bool) -> EncodedTable:
        """`convert`, for canonical values."""
        outputs = self._run_engines(table, convert_labels)
        converted = table.fill_values({column.name: values for column, values, _ in outputs})
        if convert_labels and self.settings.reweight:
            return replace(converted, weights=table.weights * self._compute_weights(table)[0])
        return converted

    def _compute_weights(self, table: EncodedTable) -> np.ndarray:
        """[2, rows]: each row's weight, and its number of copies in a resample."""
        return np.nan_to_num(_run_engine(self.labels, table.to_label_input(), 1)[:, 0], nan=1)

    def _get_input_columns(self) -> list[Column]:
        return self.schema.input_columns if self.schema.mutable_names else self.schema.features

    def _align_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """A copy under the schema's names. A column that would pass unconverted is refused."""
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"`table` must be a DataFrame. Received: {type(table).__name__}")
        schema, settings = self.schema, self.settings
        table = schema.align_column_names(table, sorted(settings.get_column_names()))
        require_columns(
            [c.name for c in self._get_input_columns()], table.columns, "the converter reads it"
        )
        require_known_columns(table.columns.drop(list_index_columns(table, ())), schema, settings)
        return table

    def _encode_table(
        self, table: pd.DataFrame, labels: str | None, counts: ConversionCounts
    ) -> EncodedTable:
        convert_labels = should_convert_labels(self.settings, table, labels)
        columns = self.schema.label_input_columns if convert_labels else self._get_input_columns()
        encoded = encode_table(self.schema, table, columns)
        counts.rows += len(table)
        for column in columns:
            is_unfamiliar = column.mask_out_of_distribution(encoded.get_values(column.name))
            counts.unfamiliar[column.name] += int(is_unfamiliar.sum())
        return encoded

    def _compute_changes(
        self,
        table: pd.DataFrame,
        encoded: EncodedTable,
        labels: str | None,
        counts: ConversionCounts,
    ) -> Iterator[_Change]:
        convert_labels = should_convert_labels(self.settings, table, labels)
        for column, values, probabilities in self._run_engines(encoded, convert_labels):
            rows = np.flatnonzero(~np.isnan(values))
            counts.changed[column.name] += len(rows)
            if len(rows):
                decoded = column.decode(values[rows], table[column.name], rows)
                yield _Change(column.name, rows, decoded, probabilities[rows])

    def _run_engines(
        self, table: EncodedTable, convert_labels: bool
    ) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
        """Each mutable column, its new values (NaN where kept), and their probabilities."""
        columns = self.schema.mutable_columns
        outputs = _run_engine(self.features, table.to_converter_input(), len(columns))
        yield from zip(columns, *outputs, strict=True)
        if convert_labels and not self.settings.reweight:
            (values,), (probabilities,) = _run_engine(self.labels, table.to_label_input(), 1)
            yield self.schema.target, np.where(table.has_label, values, np.nan), probabilities


def require_known_columns(names: Iterable[str], schema: Schema, settings: Settings) -> None:
    """Refuse a column that would pass unconverted."""
    known = {column.name for column in schema.columns} | settings.get_column_names()
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"The converter was not fitted on {format_values(unknown)}, and an unconverted "
            "column can bring the gap back; remove it, or fit again with it."
        )


def should_convert_labels(settings: Settings, columns: Container[str], labels: str | None) -> bool:
    """Whether to convert or weight labels. Where that could happen, `labels` must say."""
    if labels not in (None, "convert", "keep", *["resample"] * bool(settings.reweight)):
        raise InputError(
            "`labels` must be 'convert' or 'keep'; with `reweight`, also 'resample'. "
            f"Received: labels={labels!r}"
        )
    if settings.converts_labels and labels is None and settings.target in columns:
        action = "weights rows by" if settings.reweight else "can change"
        raise InputError(
            f"This converter {action} {settings.target!r}; set `labels` to 'convert' for "
            "training rows, or to 'keep' for rows that you evaluate on."
        )
    return settings.converts_labels and labels in ("convert", "resample")


def _run_engine(engine: Engine | None, inputs: np.ndarray, column_count: int) -> np.ndarray:
    """The new values and their probabilities, of shape [2, column_count, rows]."""
    if engine is None or len(inputs) == 0:
        return np.full((2, column_count, len(inputs)), np.nan)
    return engine(np.ascontiguousarray(inputs)).T.reshape(2, column_count, -1)
