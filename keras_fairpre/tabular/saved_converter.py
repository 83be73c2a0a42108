"""A table's converter, run from its model directory on ONNX Runtime."""

from functools import cached_property
from typing import Any

import pandas as pd

from keras_fairpre.errors import InputError
from keras_fairpre.evaluation.batch_check import check_batch
from keras_fairpre.evaluation.reference_distribution import (
    BatchCheck,
)
from keras_fairpre.io.options import ReadOptions
from keras_fairpre.io.output import (
    Output,
    StrPath,
    require_distinct_paths,
    require_writable_path,
    stage_outputs,
)
from keras_fairpre.io.writing import get_output_format, rewrite_table
from keras_fairpre.runtime.conversion import Conversion, ConversionCounts
from keras_fairpre.runtime.decisions import DecisionModel
from keras_fairpre.runtime.onnx_session import load_conversion
from keras_fairpre.serialization import release_note
from keras_fairpre.serialization.model_directory import ModelDirectory


class SavedConverter(ModelDirectory):
    """Converts tables with a model directory, without TensorFlow. It can be pickled.

    Args:
        path: The directory.

    Attributes:
        settings, schema, check, fingerprint: As on the `TabularConverter` that was saved.
        counts: What the last conversion changed, and the unfamiliar cells that it met.
    """

    def __init__(self, path: StrPath, index: dict[str, Any] | None = None) -> None:
        super().__init__(path, index)
        self.counts = ConversionCounts()

    @cached_property
    def _conversion(self) -> Conversion:
        return load_conversion(self)

    def conversion(self) -> Conversion:
        """The converter's engines."""
        return self._conversion

    def convert(self, table: pd.DataFrame, *, labels: str | None = None) -> pd.DataFrame:
        """As `TabularConverter.convert`."""
        self.counts = ConversionCounts()
        return self._conversion.convert(table, labels, self.counts)

    def explain(
        self,
        table: pd.DataFrame,
        *,
        labels: str | None = None,
        downstream_model: DecisionModel | None = None,
    ) -> pd.DataFrame:
        """As `TabularConverter.explain`."""
        return self._conversion.explain(table, labels, downstream_model)

    def check_batch(
        self, batch: pd.DataFrame | StrPath, encoding: str | None = None, **options: Any
    ) -> BatchCheck:
        """As `TabularConverter.check_batch`, also for a file, whose release note then counts."""
        return check_batch(self, batch, ReadOptions(encoding=encoding, **options))

    def convert_file(
        self,
        source: StrPath,
        out: StrPath,
        *,
        labels: str | None = None,
        log: StrPath | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> ConversionCounts:
        """Stream a file through the converter, in bounded memory, and write its release note.

        Args:
            source, out: The input and the output. Their suffixes select the formats.
            labels: As in `convert`.
            log: Gets what `explain` returns, with rows counted from 1. Only the owner can read it.
            overwrite: Whether to replace earlier outputs.
            **options: For a `source` that needs them: `encoding`, `sheet`, `columns`, `date_format`
                and `decimal`, as on the command line.

        Returns:
            What the conversion changed.
        """
        note_path, conversion = release_note.get_note_path(out), self._conversion
        require_distinct_paths(out, note_path, log)
        for path in filter(None, (out, log)):
            require_writable_path(path, overwrite, [source, *self.files])
            get_output_format(path)
        release_note.require_note_writable(out)
        reading = ReadOptions(**options).use_schema(self.schema, self.settings)
        self.counts = counts = ConversionCounts()

        def convert_chunk(chunk: pd.DataFrame) -> pd.DataFrame:
            if counts.rows == 0:
                self._reject_second_header(self.schema.align_column_names(chunk[:1]))
            return conversion.convert(chunk, labels, counts)

        outputs = [Output(log, overwrite, private=True)] if log else []
        outputs += [Output(note_path, overwrite=True), Output(out, overwrite)]
        with stage_outputs(outputs) as (*log_drafts, note_draft, draft):
            has_new_labels = labels in ("convert", "resample") and conversion.labels is not None
            note_draft.write_text(release_note.format_note(self, has_new_labels), "utf-8")
            numbers = self.schema.float_column_names
            rewrite_table(source, draft, convert_chunk, reading, numbers)
            for log_draft in log_drafts:
                self._write_log(source, log_draft, labels, reading)
        return counts

    def _reject_second_header(self, row: pd.DataFrame) -> None:
        """Units or descriptions under the header would be converted as if they were a person."""
        columns = [column for column in self.schema.input_columns if column.name in row.columns]
        is_known = (column.get_levels(column.encode(row[column.name])).any() for column in columns)
        if len(row) and len(columns) > 2 and not any(is_known):
            raise InputError(
                "The first row under the header holds no value that the converter knows; if it "
                "gives units or descriptions, remove it."
            )

    def _write_log(
        self, source: StrPath, log: StrPath, labels: str | None, options: ReadOptions
    ) -> None:
        row_count = 0

        def explain_chunk(chunk: pd.DataFrame) -> pd.DataFrame:
            nonlocal row_count
            first, row_count = row_count + 1, row_count + len(chunk)
            changes = self.explain(chunk.set_axis(range(first, row_count + 1)), labels=labels)
            dtypes = dict.fromkeys(changes.columns, "str") | {"row": "int64", "chance": "float64"}
            return changes.astype(dtypes).round({"chance": 6})

        rewrite_table(source, log, explain_chunk, options, keeps_rows=False)
