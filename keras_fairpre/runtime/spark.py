"""Convert a Spark DataFrame. Workers need this package, and never import TensorFlow."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from keras_fairpre.io.output import StrPath
from keras_fairpre.runtime.onnx_session import load_conversion
from keras_fairpre.serialization.model_directory import ModelDirectory
from keras_fairpre.settings import WEIGHT_COLUMN

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def convert_spark(
    model: ModelDirectory | StrPath, frame: DataFrame, *, labels: str | None = None
) -> DataFrame:
    """Convert a Spark DataFrame, to the same cells under any partitioning.

    Args:
        model: A table's model directory, or its path.
        frame: The rows.
        labels: As in `TabularConverter.convert`.

    Returns:
        The converted rows, less the sensitive and dropped columns.
    """
    from pyspark.sql.types import DoubleType, StructField, StructType  # noqa: PLC0415  (optional)

    conversion = load_conversion(
        model if isinstance(model, ModelDirectory) else ModelDirectory(model)
    )
    names = frame.columns
    # An empty table is validated now, on the driver, and shows which columns remain.
    output_names = list(conversion.convert(pd.DataFrame(columns=names), labels).columns)
    weight_names = [WEIGHT_COLUMN] if conversion.settings.reweight and labels == "convert" else []
    fields = {field.name: field for field in frame.schema.fields}
    fields |= {name: StructField(name, DoubleType()) for name in weight_names}
    output_type = StructType([fields[name] for name in output_names])

    def convert_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            table = batch.rename_columns(names)
            converted = conversion.convert(table.to_pandas(types_mapper=pd.ArrowDtype), labels)
            types = dict(zip(names, table.schema, strict=True))
            types |= {name: pa.field(name, pa.float64()) for name in weight_names}
            schema = pa.schema([types[name] for name in output_names])
            yield from pa.Table.from_pandas(converted, schema, preserve_index=False).to_batches()

    # Spark reads a dot in a column's name as a path, so the columns travel under plain names.
    renamed = frame.toDF(*(f"c{index}" for index in range(len(names))))
    return renamed.mapInArrow(convert_batches, output_type)
