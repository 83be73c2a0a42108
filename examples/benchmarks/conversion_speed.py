"""Time a table's conversion through each interface, against pandas and against the ONNX file.

    python examples/benchmarks/conversion_speed.py MODEL_DIR TABLE.parquet [--rows N]

TABLE has the columns of the fit. Large inputs are its rows, drawn again at random.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import tensorflow as tf
from pyarrow import csv
from sklearn.ensemble import HistGradientBoostingClassifier

import keras_fairpre as kf
from keras_fairpre.runtime.onnx_session import create_session
from keras_fairpre.schema import encode_table
from keras_fairpre.tabular.inputs import decode_column
from keras_fairpre.tabular.signature import ExportSignature

PANDAS = "import pandas, sys; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"
# A child's peak memory counts its parent's, so a small process starts it.
MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); subprocess.run(sys.argv[1:], check=True);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model", type=Path)
parser.add_argument("table", type=Path)
parser.add_argument("--rows", type=int, default=2_000_000, help="of the large file")
parser.add_argument("--call-rows", type=int, default=200_000, help="of the largest call")
arguments = parser.parse_args()
model, table = kf.load(arguments.model / "converter.keras"), pd.read_parquet(arguments.table)


def draw_rows(row_count):
    return table.sample(row_count, replace=True, random_state=0, ignore_index=True)


def time_call(call, inputs, repeat_count):
    return min(timeit.repeat(lambda: call(inputs), number=1, repeat=repeat_count))


def time_process(*command):
    """The seconds, and the peak memory in MB."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, command)]
    seconds, kilobytes = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return float(seconds), int(kilobytes) // 1024


def time_files(directory):
    source, out = directory / "in.csv", directory / "out.csv"
    convert = "-m", "keras_fairpre", "convert", arguments.model, source, "--overwrite", "--out", out
    for row_count, repeat_count in ((1000, 3), (arguments.rows, 1), (2 * arguments.rows, 1)):
        rows = pa.Table.from_pandas(draw_rows(row_count), preserve_index=False)
        csv.write_csv(rows, source, csv.WriteOptions(quoting_style="none"))
        seconds, megabytes = min(time_process(*convert) for _ in range(repeat_count))
        text = f"fairpre convert, {row_count:,} rows: {seconds:.2f} s in {megabytes} MB"
        if row_count <= arguments.rows:  # the last only shows whether memory is flat
            peer, _ = min(
                time_process("-c", PANDAS, source, os.devnull) for _ in range(repeat_count)
            )
            text += f"; {seconds / peer:.2f} of a pandas read and write"
        print(text, flush=True)


def time_boosting(repeat_count):
    """Its prediction for one row: from named columns, as an export reads them, and from a matrix."""
    encoded = encode_table(model.schema, rows := table[:1000])
    frame = rows[[column.name for column in model.schema.features]]
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("str"), "category"))
    return {
        f"boosting on {name}": time_call(
            HistGradientBoostingClassifier().fit(x, encoded.labels).predict, x[:1], repeat_count
        )
        for name, x in (("columns", frame), ("a matrix", encoded.features))
    }


def build_transformer():
    """One that holds the converter, as if it had fitted it."""
    transformer = kf.ConverterTransformer()
    transformer.converter_, transformer.check_ = model, model.check
    transformer.feature_names_in_, transformer.n_features_in_ = table.columns, table.shape[1]
    return transformer


def time_calls(directory):
    model.export(directory / "served", "tf_saved_model")
    served = tf.saved_model.load(str(directory / "served/1"))  # it owns the variables
    serve = served.serve
    session = create_session((arguments.model / "converter.onnx").read_bytes(), thread_count=0)
    signature, saved = ExportSignature(model.schema), kf.load(arguments.model)
    for row_count, repeat_count in ((1, 50), (1000, 5), (10_000, 5), (arguments.call_rows, 2)):
        encoded = encode_table(model.schema, rows := draw_rows(row_count))
        feed = signature.build_feed(encoded.to_converter_input())
        times = {
            "ONNX": time_call(lambda feed: session.run(None, feed), feed, repeat_count),
            "SavedModel": time_call(
                serve, {n: tf.constant(v) for n, v in feed.items()}, repeat_count
            ),
            "Keras convert": time_call(model.convert, rows, repeat_count),
            "directory convert": time_call(saved.convert, rows, repeat_count),
            "transform": time_call(build_transformer().transform, rows, repeat_count),
        }
        if row_count == 1:
            times |= time_boosting(repeat_count)
        figures = ", ".join(f"{name} {1e6 * t / row_count:.1f}" for name, t in times.items())
        print(f"{row_count:,} rows a call, in µs a row: {figures}", flush=True)
        if row_count == 10_000:
            require_same_cells(rows, feed, session, serve, saved)


def require_same_cells(rows, feed, session, serve, saved):
    pd.testing.assert_frame_equal(converted := model.convert(rows), saved.convert(rows))
    columns, served = model.schema.features, serve(feed)
    expected = encode_table(model.schema, converted, columns).features
    for outputs in (
        session.run(None, feed),
        [decode_column(served[output.name].numpy()) for output in session.get_outputs()],
    ):
        frame = pd.DataFrame(dict(zip((c.name for c in columns), outputs, strict=True)))
        np.testing.assert_array_equal(encode_table(model.schema, frame, columns).features, expected)


with tempfile.TemporaryDirectory() as temporary_directory:
    time_calls(Path(temporary_directory))
    time_files(Path(temporary_directory))
