"""Convert a UTF-8 CSV file with an exported converter. It needs only onnxruntime.

python convert_onnx.py converter.onnx people.csv converted.csv
"""

import csv
import json
import os
import re
import sys
import zlib
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import islice

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

MISSING_TOKENS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."}
MISSING_INTEGER = -(2**63)
SECONDS_PER_DAY = 86400
BATCH_ROWS = 4096
WEIGHT_COLUMN = "sample_weight"
FORMAT_SAMPLE_SIZE = 200  # the most frequent texts of a column, from which its format is inferred


def normalize_text(text: str) -> str:
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text.strip())


def read_cells(texts: list[str], column: dict, dtype: str) -> np.ndarray:
    """Convert a column's text to the graph's input, of shape [rows]."""
    if dtype == "string":
        labels = {label.casefold(): label for label in column["labels"]}
        return np.array(
            [labels.get(normalize_text(text).casefold(), text) for text in texts], object
        )
    parse = parse_days if column["dates"] else float
    known = dict.fromkeys(MISSING_TOKENS, np.nan) | column.get("words", {})
    tokens = (text.strip().lower() for text in texts)
    numbers = np.array(
        [known[k] if k in known else parse(t) for k, t in zip(tokens, texts, strict=True)]
    )
    if dtype == "float64":
        return numbers
    if (np.nan_to_num(numbers) % 1).any():
        raise ValueError("its values must be integers")
    return np.where(np.isnan(numbers), MISSING_INTEGER, np.nan_to_num(numbers).astype("int64"))


def parse_days(text: str) -> float:
    timestamp = datetime.fromisoformat(text.strip())
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() / SECONDS_PER_DAY


def format_cell(value: object, original: str, frequent_texts: list[str], column: dict) -> str:
    """Format a new value like its column, since any other format reveals the changed cell."""
    is_missing = original.strip().lower() in MISSING_TOKENS
    template = next(iter(frequent_texts), "") if is_missing else original
    if column["kind"] == "category":
        return next(
            (
                text
                for text in frequent_texts
                if normalize_text(text).casefold() == value.casefold()
            ),
            value,
        )
    if column["dates"]:
        return format_date(value, template.strip() or "1970-01-01", column["decimals"] == 0)
    fractions = [
        text.strip().partition(".")[2] for text in frequent_texts if "e" not in text.lower()
    ]
    decimals = min(map(len, fractions), default=0)
    text = np.format_float_positional(float(value), min_digits=decimals).removesuffix(".")
    return template.replace(template.strip(), text) if template.strip() else text


def format_date(value: float, template: str, is_whole_days: bool) -> str:
    """Format the day or instant `value` with the time zone and the layout of `template`."""
    shift = (
        value // 1 - parse_days(template) // 1 if is_whole_days else value - parse_days(template)
    )
    local_part = re.match(r"[\d-]+(?:[T ][\d:]+)?", template)[0]
    timestamp = datetime.fromisoformat(local_part) + timedelta(
        seconds=round(shift * SECONDS_PER_DAY)
    )
    text = timestamp.isoformat(local_part[10:11] or " ")
    return (text[: len(local_part)] if is_whole_days else text) + template[len(local_part) :]


def convert_rows(session: onnxruntime.InferenceSession, metadata: dict, rows: list[dict]) -> None:
    """Convert `rows` in place. An unchanged cell keeps its original text."""
    schema, feed = metadata["schema"], {}
    columns = [*schema["features"], *schema["sensitive"], schema["target"]]
    for column in (column for column in columns if column["name"] in metadata["inputs"]):
        name = column["name"]
        try:
            feed[name] = read_cells([row[name] for row in rows], column, metadata["inputs"][name])
        except ValueError as error:
            sys.exit(f"Can't read column {name!r}: {error}")
        if column in schema["sensitive"] and column["kind"] == "category":
            known = {*column["spellings"], *(["(rare)"] if column["shares"][0] else [])}
            if unknown := set(feed[name]) - known:
                sys.exit(f"Column {name!r} holds {sorted(unknown)}; expected {column['labels']}")
    if schema["id"] is not None:
        feed["row_key"] = np.array(
            [zlib.crc32(normalize_text(r[schema["id"]]).encode()) for r in rows], "int64"
        )
    if WEIGHT_COLUMN in metadata["outputs"]:
        for row, weight in zip(rows, session.run([WEIGHT_COLUMN], feed)[0], strict=True):
            row[WEIGHT_COLUMN] = weight * float(row.get(metadata["settings"]["weight_column"], 1))
        return
    outputs = session.run([f"converted_{column['name']}" for column in schema["features"]], feed)
    for column, values in zip(schema["features"], outputs, strict=True):
        name = column["name"]
        words = {*MISSING_TOKENS, *column.get("words", ())}
        texts = Counter(row[name] for row in rows if row[name].strip().lower() not in words)
        frequent_texts = [text for text, _ in texts.most_common(FORMAT_SAMPLE_SIZE)]
        for index in np.flatnonzero((values != feed[name]) & (values == values)):
            rows[index][name] = format_cell(
                values[index], rows[index][name], frequent_texts, column
            )


def main(model_path: str, input_path: str, output_path: str) -> None:
    session = onnxruntime.InferenceSession(model_path)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["keras_fairpre"])
    settings = metadata["settings"]
    dropped = {*settings["sensitive"], *settings["drop"]}
    required = {*metadata["inputs"], settings["id"]} - {"row_key", None}
    with open(input_path, newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file)
        names = reader.fieldnames or []
        if missing := required - set(names):
            sys.exit(f"The file lacks the columns {sorted(missing)}")
        if (
            extra := set(names)
            - required
            - dropped
            - {settings["target"], settings.get("weight_column")}
        ):
            sys.exit(f"The converter was not fitted on the columns {sorted(extra)}")
        with open(output_path, "x", newline="", encoding="utf-8") as output_file:
            output_names = [name for name in names if name not in dropped]
            output_names += {WEIGHT_COLUMN} & set(metadata["outputs"]) - set(names)
            writer = csv.DictWriter(
                output_file, output_names, extrasaction="ignore", lineterminator="\n"
            )
            writer.writeheader()
            try:
                while rows := list(islice(reader, BATCH_ROWS)):
                    convert_rows(session, metadata, rows)
                    writer.writerows(rows)
            except BaseException:
                os.remove(output_path)
                raise


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
