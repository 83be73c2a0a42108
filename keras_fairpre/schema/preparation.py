"""The entry point of a training table: it is validated, parsed and encoded once for each fit."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from keras_fairpre.errors import require_columns
from keras_fairpre.schema.cells import parse_table
from keras_fairpre.schema.encoded_table import EncodedTable, encode_table
from keras_fairpre.schema.individuals import identify_individuals
from keras_fairpre.schema.inference import fit_schema, validate_table
from keras_fairpre.schema.names import list_index_columns
from keras_fairpre.schema.sampling_design import parse_times
from keras_fairpre.schema.schema import Schema
from keras_fairpre.settings import Settings


@dataclass(frozen=True)
class PreparedTable:
    """A training table, encoded.

    Attributes:
        rows: The canonical values.
        individuals: Each row's individual, of shape [rows].
        times: Numbers in the order of `time_column`, of shape [rows], if there is one.
        source: The table as it was given, whose dtypes a user's downstream model gets.
    """

    rows: EncodedTable
    individuals: np.ndarray
    source: pd.DataFrame
    times: np.ndarray | None = None


def prepare_table(
    table: pd.DataFrame,
    settings: Settings,
    schema: Schema | None = None,
    weights: np.ndarray | None = None,
) -> PreparedTable:
    """Validate and encode a training table.

    Args:
        table: Training rows, under normalised column names.
        settings: The columns' roles and the rules.
        schema: The schema to encode with. None infers it from `table`.
        weights: Valid weights of shape [rows], if `weight_column` is None.

    Returns:
        The encoded rows, which hold the schema, and their individuals.
    """
    known = {*settings.get_column_names(), *(c.name for c in (schema.columns if schema else []))}
    parsed = parse_table(table := table.drop(columns=list_index_columns(table, known)))
    if schema is None:
        validate_table(table, settings)
    individuals = identify_individuals(parsed, settings)
    schema = schema or fit_schema(parsed, settings, individuals)
    rows, times = encode_table(schema, parsed).read_weights(parsed, settings.weight_column), None
    rows = rows if weights is None else replace(rows, weights=weights)
    if name := settings.time_column:
        require_columns([name], table, "named in `time_column`")
        times = parse_times(parsed[name], name)
    return PreparedTable(rows, individuals, table, times)
