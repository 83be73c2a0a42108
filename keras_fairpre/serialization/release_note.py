"""The note that goes with converted data, and tells its recipients what they may do with it."""

import os
from pathlib import Path

from keras_fairpre.errors import InputError
from keras_fairpre.io.output import StrPath
from keras_fairpre.io.ownership import NOTE_TITLE, read_note_fingerprint
from keras_fairpre.serialization.check_result import CheckResult
from keras_fairpre.serialization.model_directory import ModelDirectory
from keras_fairpre.settings import WEIGHT_COLUMN

_CONVERTED_ROWS = """\
- A model trained on these rows must score only rows from the converter with this
  fingerprint. On raw rows it can look accurate and be less fair than with no repair."""
DECISION_CONTRACT = (
    "Models train on the original images, and score only converted ones. One that trains on "
    "converted images learns to undo the repair."
)
_RAW_ROWS = "- No feature was changed, so a model trained on these rows scores raw rows."


def get_note_path(converted: StrPath) -> Path:
    """Where a converted file's note lies."""
    return Path(f"{os.path.abspath(converted)}.release.txt")


def format_note(converter: ModelDirectory, labels_converted: bool) -> str:
    """The note. It holds nothing about any row."""
    settings, check = converter.settings, converter.check
    given = converter.schema.format_conditions(settings.get_criterion())
    lines = [
        NOTE_TITLE,
        "",
        f"Fingerprint: {converter.fingerprint}",
        f"For: training and running models that predict {settings.target}.",
        f"Aim: scores that are alike by {', '.join(settings.sensitive)}"
        + (f", given {' and '.join(given)}." if given else "."),
        *(_describe_check(check) if check else []),
        "",
        _describe_contract(converter),
        "- Nothing is promised for another target, for fewer columns, or for data that is joined in.",
        "- Converted rows are not records of fact, and they are not anonymous.",
    ]
    if settings.weight_column:
        lines.append(
            f"- {settings.weight_column} is not converted: use it as a weight, never as a feature."
        )
    if labels_converted and settings.reweight:
        lines.append(
            f"- These rows are for training, never for testing. Use any column {WEIGHT_COLUMN} as the only "
            "weight, and never as a feature."
        )
    elif labels_converted:
        lines.append(f"- Some values of {settings.target} were changed: train on them, never test.")
    return "\n".join(lines) + "\n"


def _describe_contract(converter: ModelDirectory) -> str:
    if converter.kind == "image":
        return (
            f"- {DECISION_CONTRACT}"
            if converter.index["contract"] == "decision"
            else _CONVERTED_ROWS
        )
    return _CONVERTED_ROWS if converter.schema.mutable_names else _RAW_ROWS


def _describe_check(check: CheckResult) -> list[str]:
    goals = {
        "a gap of at most": check.max_gap,
        "an impact ratio of at least": check.min_impact_ratio,
    }
    goal_text = " and ".join(f"{text} {goal:g}" for text, goal in goals.items() if goal)
    return [
        *([f"Goal: {goal_text}."] if goal_text else []),
        f"The owner's check of the goal: {check.verdict}.",
        f"On {check.held_out_rows:,} held-out rows, a {check.model} had "
        f"{check.after.format_summary()}; without conversion, {check.before.format_summary()}.",
        *check.describe_worst_cases(),
    ]


def read_fingerprint(converted: StrPath) -> str | None:
    """The fingerprint in the note beside a file, if there is such a note."""
    return read_note_fingerprint(get_note_path(converted))


def require_note_writable(converted: StrPath) -> None:
    """An earlier note gives way to the new one, but no other file does."""
    if get_note_path(converted).exists() and read_fingerprint(converted) is None:
        raise InputError(
            f"{str(get_note_path(converted))!r} exists, and the release note goes there; move it, or "
            "choose another path."
        )
