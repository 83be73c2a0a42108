"""The inputs and outputs of a table converter's export: raw columns under their own names."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError
from keras_fairpre.runtime.raw_columns import (
    OUTPUT_PREFIX,
    ROW_KEY,
    decode_raw_values,
    get_raw_dtype,
)
from keras_fairpre.schema import CategoryColumn, Column, Schema
from keras_fairpre.settings import WEIGHT_COLUMN, Settings


@dataclass(frozen=True)
class ExportSignature:
    """The signature of the branch "features", or of "labels"."""

    schema: Schema
    branch_name: str = "features"

    def __post_init__(self) -> None:
        names = Counter([*(c.name for c in self.input_columns), *self.key_names, *self.outputs])
        if names[name := max(names, key=names.__getitem__)] > 1:
            raise InputError(f"An exported converter needs the name {name!r}; rename that column.")

    @property
    def input_columns(self) -> list[Column]:
        """The columns that the graph reads."""
        schema = self.schema
        return schema.label_input_columns if self.branch_name == "labels" else schema.input_columns

    @property
    def output_columns(self) -> list[Column]:
        """The columns that the graph returns."""
        if self.gives_weights:
            return []
        return [self.schema.target] if self.branch_name == "labels" else self.schema.features

    @property
    def gives_weights(self) -> bool:
        """Whether the one output is `WEIGHT_COLUMN`."""
        return self.branch_name == "labels" and self.schema.tilt == "weights"

    @property
    def mutable_columns(self) -> list[Column]:
        """The output columns that may change."""
        return self.output_columns if self.branch_name == "labels" else self.schema.mutable_columns

    @property
    def key_names(self) -> list[str]:
        """The input that seeds a row's draws, if the converter has an `id`."""
        return [] if self.schema.id is None else [ROW_KEY]

    @property
    def inputs(self) -> dict[str, str]:
        """Each input's dtype."""
        dtypes = {column.name: get_raw_dtype(column) for column in self.input_columns}
        return dtypes | dict.fromkeys(self.key_names, "int64")

    @property
    def outputs(self) -> dict[str, str]:
        """Each output's dtype."""
        dtypes = {get_output_name(column): get_raw_dtype(column) for column in self.output_columns}
        return {WEIGHT_COLUMN: "float64"} if self.gives_weights else dtypes

    def generate_probe_rows(self, row_count: int = 1024, is_ordinary: bool = False) -> np.ndarray:
        """Synthetic canonical rows, [row_count, inputs + 1]. Ordinary ones lack unknown values."""
        rng, columns = np.random.default_rng(0), []
        for column in self.input_columns:
            values = [level[0] for level in column.replacement_values]
            # An export fails on an unknown group.
            if not is_ordinary and column not in self.schema.groups.columns:
                values += [0] if isinstance(column, CategoryColumn) else [column.high, np.nan]
            columns.append(rng.choice(values, row_count))
        return np.column_stack([*columns, rng.integers(0, 2**32, row_count) * len(self.key_names)])

    def build_feed(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        """The export's inputs, from canonical values with the key last."""
        columns = zip(self.input_columns, inputs.T, strict=False)
        feed = {column.name: decode_raw_values(column, values) for column, values in columns}
        return feed | dict.fromkeys(self.key_names, inputs[:, -1].astype("int64"))

    def compute_mismatch(
        self, inputs: np.ndarray, moves: np.ndarray, outputs: dict[str, np.ndarray]
    ) -> float:
        """The share of cells in `outputs` that are not `inputs` with `moves` applied."""
        if self.gives_weights:
            return float((outputs[WEIGHT_COLUMN] != moves[:, 0]).mean())
        moved, columns = inputs.copy(), self.output_columns
        for column, values in zip(self.mutable_columns, moves.T, strict=False):
            index = self.input_columns.index(column)
            moved[:, index] = np.where(np.isnan(values), inputs[:, index], values)
        expected = pd.DataFrame(self.build_feed(moved))[[column.name for column in columns]]
        actual = pd.DataFrame({column.name: outputs[get_output_name(column)] for column in columns})
        return float(((actual != expected) & ~(actual.isna() & expected.isna())).to_numpy().mean())


def require_exportable_names(schema: Schema, settings: Settings) -> None:
    """Refuse, before training, a column whose name an export needs."""
    for branch_name in ["features", *["labels"] * settings.converts_labels]:
        ExportSignature(schema, branch_name)


def get_output_name(column: Column) -> str:
    """The name of `column` among an export's outputs."""
    return OUTPUT_PREFIX + column.name
