"""Time what conversion_speed.py does not: fits, scikit-learn, Spark, and the other commands.

    python examples/benchmarks/speed.py [TABLE TARGET SENSITIVE] [--rows N] [--paper]

Without a table it takes Adult. Large inputs are the table's rows, drawn again at random.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import keras_fairpre as kf
from keras_fairpre.evaluation.downstream_models import resolve_estimators, train_estimator
from keras_fairpre.schema import encode_table

READ_CSV = "import pandas, sys; pandas.read_csv(sys.argv[1])"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("table", nargs="*", help="a delimited file, its target and a sensitive column")
parser.add_argument(
    "--rows", type=int, default=2_000_000, help="of a large file; a tenth in Python"
)
parser.add_argument("--paper", action="store_true", help="also fit the paper preset: minutes")
arguments = parser.parse_args()
if arguments.table:
    path, target, sensitive = arguments.table
    table = pd.read_csv(path, sep=None, engine="python")
else:
    table = kf.datasets.load_adult().drop(columns=["fnlwgt", "education"])
    target, sensitive = "income", "sex"
table = table.sample(frac=1, random_state=0, ignore_index=True)
train, test = table[len(table) // 5 :], table[: len(table) // 5]
large = table.sample(arguments.rows, replace=True, random_state=0, ignore_index=True)
roles, flags = (
    {"target": target, "sensitive": sensitive},
    ["--target", target, "--sensitive", sensitive],
)
warnings.simplefilter("ignore")


def time_call(name, call, repeat_count=1):
    """Print and give the least time that a call takes."""
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    print(f"{name:56}{min(times):10.4f} s", flush=True)
    return min(times)


def run_python(*command):
    process = subprocess.run([sys.executable, *map(str, command)], capture_output=True, check=False)
    if process.returncode not in (0, 3):  # 3 is a verdict, which doesn't matter here
        sys.exit(process.stderr.decode())


def time_command(name, *command, repeat_count=1):
    return time_call(
        f"fairpre {name}", lambda: run_python("-m", "keras_fairpre", *command), repeat_count
    )


def time_by_size(name, prepare, call):
    for rows, repeat_count in ((1, 50), (1000, 10), (len(large) // 10, 1)):
        inputs = prepare(large[:rows])
        time_call(f"{name}, {rows:,} rows", lambda inputs=inputs: call(inputs), repeat_count)


def train_five_models():
    schema = model.schema
    rows, new = encode_table(schema, train), encode_table(schema, test)
    for estimator in resolve_estimators(None, schema.class_count, 0).values():
        train_estimator(estimator, rows).compute_scores(new)


def fit_paper_preset():
    with suppress(kf.FitError):  # the printed algorithm can collapse, which shows only at its end
        kf.TabularConverter(preset="paper", **roles).fit(train, verbose=0)


def time_fits():
    fit = time_call(f"Keras fit, {len(train):,} rows", lambda: model.fit(train, verbose=0))
    time_call("Keras fit again", lambda: model.fit(train, verbose=0))
    five = time_call("the five downstream models", train_five_models)
    print(f"RATIO fit to five models: {fit / five:.2f}")
    if arguments.paper:
        slow = time_call("Keras fit, paper preset", fit_paper_preset)
        print(f"RATIO paper preset to fit: {slow / fit:.1f}")


def time_python_calls(directory):
    step = kf.ConverterTransformer(sensitive=sensitive)
    time_call("scikit-learn fit", lambda: step.fit(train.drop(columns=target), train[target]))
    time_by_size("scikit-learn transform", lambda rows: rows.drop(columns=target), step.transform)
    time_call("save_folder", lambda: model.save_folder(directory / "model"))
    loaded = kf.load(directory / "model")
    time_by_size("model directory explain", lambda rows: rows, loaded.explain)


def time_exports(directory):
    for kind in ("onnx", "tf_saved_model"):
        out = ["--format", kind, "--out", directory / kind]
        time_command(f"export, {kind}", "export", directory / "model", *out)


def time_commands(directory):
    files = {"train": train, "test": test, "small": large[:1000], "large": large}
    for name, rows in files.items():
        rows.to_csv(directory / f"{name}.csv", index=False)
    saved, out = directory / "model", ["--overwrite", "--out"]
    time_command("fit", "fit", directory / "train.csv", *flags, *out, saved)
    for name in ("small", "large"):
        source, size = directory / f"{name}.csv", f"{len(files[name]):,} rows"
        run_python("-m", "keras_fairpre", "convert", saved, source, *out, directory / "out.csv")
        time_command(f"check, {size}", "check", saved, directory / "out.csv")
    parts = directory / "train.csv", directory / "test.csv"
    time_command("audit", "audit", saved, *parts, *out, directory / "report.html")
    time_command("sweep", "sweep", directory / "train.csv", *flags, "--out", directory / "sweep")


def time_score_commands(directory):
    rng, source = np.random.default_rng(0), directory / "scores.csv"
    months = pd.date_range("2025-01-01", periods=12, freq="MS").strftime("%Y-%m-%d")
    score, out = ["--score", "risk"], ["--overwrite", "--out"]
    for row_count in (1000, len(large)):
        columns = {"risk": rng.random(row_count), "date": rng.choice(months, row_count)}
        large[[sensitive]][:row_count].assign(**columns).to_csv(source, index=False)
        adjuster, size = directory / "adjuster", f"{row_count:,} rows"
        time_call(f"pandas.read_csv, {size}", lambda: run_python("-c", READ_CSV, source))
        options = [*score, "--time-column", "date", *out, directory / "chart.png"]
        time_command(f"monitor, {size}", "monitor", directory / "model", source, *options)
        options = [*score, "--sensitive", sensitive, *out, adjuster]
        time_command(f"adjust fit, {size}", "adjust", "fit", source, *options)
        options = [*out, directory / "fair.csv"]
        time_command(f"adjust apply, {size}", "adjust", "apply", adjuster, source, *options)


def time_spark(directory):
    """From Parquet to Parquet, against the same job with a function that changes nothing."""
    from pyspark.sql import SparkSession  # noqa: PLC0415

    options = {f"spark.driver.{key}": "127.0.0.1" for key in ("host", "bindAddress")}
    options["spark.ui.enabled"] = "false"
    with SparkSession.builder.master("local[2]").config(map=options).getOrCreate() as spark:
        for row_count, repeat_count in ((1000, 3), (len(large), 1)):
            path = str(directory / f"{row_count}.parquet")
            large[:row_count].to_parquet(path, row_group_size=100_000)
            frame = spark.read.parquet(path)
            jobs = {
                "identity": frame.mapInArrow(lambda batches: batches, frame.schema),
                "convert_spark": kf.convert_spark(directory / "model", frame),
            }
            for name, job in jobs.items():
                write = partial(job.write.parquet, str(directory / "spark"), "overwrite")
                time_call(f"Spark {name}, {row_count:,} rows", write, repeat_count)


model = kf.TabularConverter(**roles)
time_fits()
with tempfile.TemporaryDirectory() as temporary_directory:
    interfaces = time_python_calls, time_exports, time_commands, time_score_commands, time_spark
    for time_interface in interfaces:
        time_interface(Path(temporary_directory))
