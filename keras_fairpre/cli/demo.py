"""The `demo` command."""

import shutil
from argparse import Namespace
from itertools import count
from pathlib import Path

import pandas as pd

import keras_fairpre as kf
from keras_fairpre.cli.fitting import report_fit, train_converter
from keras_fairpre.cli.program import print_status
from keras_fairpre.io import output
from keras_fairpre.io.ownership import read_prefix
from keras_fairpre.io.reading import read_table
from keras_fairpre.io.writing import write_table
from keras_fairpre.serialization.model_directory import GRAPH_FILES

_DROPPED_COLUMNS = ["fnlwgt", "education"]  # a sampling weight, and a duplicate of education-num
_TEST_FRACTION = 0.2  # the usual 80/20 split


def run_demo(arguments: Namespace) -> int:
    """Fit on the training split of Adult, then convert and audit both splits."""
    candidates = (Path("fairpre-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    directory = arguments.out or next(path for path in candidates if not path.exists())
    if directory.is_file():
        raise kf.InputError(f"--out must be a directory. Received the file {str(directory)!r}")
    table = kf.datasets.load_adult().drop(columns=_DROPPED_COLUMNS).sample(frac=1, random_state=0)
    test_row_count = int(len(table) * _TEST_FRACTION)
    splits = {"train": table.iloc[test_row_count:], "test": table.iloc[:test_row_count]}
    table_names = [f"{split}{suffix}.csv" for split in splits for suffix in ("", "_converted")]
    model_path, report_path = directory / "model", directory / "report.html"
    file_paths = [report_path, *(directory / name for name in table_names)]
    outputs = [output.Output(model_path, arguments.overwrite, obsolete=GRAPH_FILES.values())]
    outputs += [output.Output(path, arguments.overwrite) for path in file_paths]
    output.require_distinct_paths(model_path, *file_paths)
    for path in (model_path, *file_paths):
        output.require_writable_path(path, arguments.overwrite, is_directory=path == model_path)
    output.require_own_files(file_paths, _find_demo_files(directory, splits))

    print("Adult (Becker and Kohavi, 1996; CC BY 4.0): who earns over $50,000, by sex.\n")
    settings = kf.Settings.from_values(target="income", sensitive="sex")
    model, backup_directory = train_converter(splits["train"], settings, model_path)
    with output.stage_outputs(outputs) as draft_paths:
        drafts = {draft.name: draft for draft in draft_paths}
        model.save_folder(drafts["model"])
        converter = kf.SavedConverter(drafts["model"])
        for name, rows in splits.items():
            write_table([rows], drafts[f"{name}.csv"])
            write_table([converter.convert(rows)], drafts[f"{name}_converted.csv"])
        print_status("\nTraining five kinds of downstream model...")
        report = kf.audit(converter, splits["train"], splits["test"])
        report.save(drafts["report.html"])
    shutil.rmtree(backup_directory, ignore_errors=True)
    status = report_fit(model, model_path)
    print(f"\n{report}\n\nThe tables are in {directory}. Open {report_path} for the full report.")
    return status


def _find_demo_files(directory: Path, splits: dict[str, pd.DataFrame]) -> list[Path]:
    """Return the files of an earlier demo, by content: a user's files may have the same names."""
    page = directory / "report.html"
    demo_files = [page] if b"<title>Fairness audit: income</title>" in read_prefix(page) else []
    for name, rows in splits.items():
        for path in (directory / f"{name}.csv", directory / f"{name}_converted.csv"):
            # Conversion keeps the labels, so they identify the rows in both files.
            if path.is_file() and list(read_table(path).get("income", [])) == list(rows["income"]):
                demo_files.append(path)
    return demo_files
