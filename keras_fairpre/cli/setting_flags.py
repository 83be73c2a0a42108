"""Generate a flag from each of the settings' fields, and build settings from the parsed flags."""

import os
import pkgutil
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from keras_fairpre.errors import InputError
from keras_fairpre.images.settings import ImageSettings
from keras_fairpre.settings import Settings, validation
from keras_fairpre.settings.rules_file import merge_rules, read_rules

if TYPE_CHECKING:
    from keras_fairpre.evaluation.downstream_models import Trainer

type NamedNumber = tuple[str | None, float]
TABULAR_FIELDS = fields(Settings)
IMAGE_FIELDS = fields(ImageSettings)[len(TABULAR_FIELDS) :]
_KEYWORDS_WITH_FLAGS = {
    *ImageSettings.get_field_names(),
    *("sheet", "columns", "date_format", "decimal", "feature_names"),
    *("overwrite", "encoding", "labels", "format", "epsilon", "cutoff", "log", "period"),
    *("images", "image_column", "start_from", "seeds", "sample_rows", "vary", "composition"),
    *("downstream_model", "score"),
}
_SHORT_FLAGS = {"weight_column": "--weight"}  # as in `adjust`
_KEYWORD_PATTERN = re.compile(f"`({'|'.join(_KEYWORDS_WITH_FLAGS)})`")


def parse_named_number(text: str) -> NamedNumber:
    """Parse [NAME=]NUMBER."""
    name, _, number = text.rpartition("=")
    try:
        return name or None, float(number)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number such as 0.05 or age=0.05") from None


def combine_named_numbers(name: str, pairs: list[NamedNumber]) -> float | dict[str, float]:
    """Return one number, or a number for each name, from the repeated flag `name`."""
    numbers = {key: number for key, number in pairs if key is not None}
    if numbers and None in dict(pairs):
        raise InputError(f"`{name}` takes one number or COL=NUMBER pairs. Received: {pairs}")
    return numbers or pairs[-1][1]


def _combine_value_lists(_: str, lists: list[list[str]]) -> dict[str, list[list[str]]]:
    return {column: [items[1:] for items in lists if items[0] == column] for column, *_ in lists}


# By a field's type: the arguments of `add_argument`, and any conversion of the parsed value.
_REPEATED = {"action": "append"}
_FLAG_OPTIONS: dict[object, dict[str, Any]] = {
    str: {"metavar": "COL"},
    int: {"type": int, "metavar": "N"},
    float: {"type": float, "metavar": "F"},
    validation.Label: {"metavar": "CLASS"},
    validation.Switch: {"action": "store_true", "default": None},
    validation.Columns: {**_REPEATED, "metavar": "COL"},
    validation.Texts: {**_REPEATED, "metavar": "TEXT"},
    validation.ColumnLists: {**_REPEATED, "nargs": "+", "metavar": "COL"},
    validation.ValueListsByColumn: {**_REPEATED, "nargs": "+", "metavar": ("COL", "VALUE")},
    validation.NumberByName: {**_REPEATED, "type": parse_named_number, "metavar": "NAME=F"},
    validation.NumberOrByColumn: {**_REPEATED, "type": parse_named_number, "metavar": "[COL=]F"},
    validation.SideOrShape: {"type": int, "nargs": "+", "metavar": "N"},
}
_FLAG_CONVERTERS: dict[object, Callable[[str, Any], object]] = {
    validation.ValueListsByColumn: _combine_value_lists,
    validation.NumberByName: combine_named_numbers,
    validation.NumberOrByColumn: combine_named_numbers,
    validation.SideOrShape: lambda _, sides: sides[0] if len(sides) == 1 else sides,
}


def _get_flag_type(annotation: object) -> object:
    """Strip constraints and `| None` from `annotation`, down to a Literal or a type with a flag."""
    origin = get_origin(annotation) or annotation
    if origin is Literal:
        return annotation
    return origin if origin in _FLAG_OPTIONS else _get_flag_type(get_args(annotation)[0])


def _format_flag(keyword: str) -> str:
    return _SHORT_FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")


def format_flags(message: object) -> str:
    """Replace each keyword argument that `message` names in backticks with its flag."""
    return _KEYWORD_PATTERN.sub(lambda match: _format_flag(match[1]), str(message))


def add_setting_flags(command: ArgumentParser, settings: Sequence[Field[object]]) -> None:
    """Add a flag for each of `settings`, in the section of the help that its field names."""
    sections = dict.fromkeys(field.metadata["section"] for field in settings)
    groups = {section: command.add_argument_group(section) for section in sections}
    for field in settings:
        flag_type = _get_flag_type(field.type)
        options = _FLAG_OPTIONS.get(flag_type, {"choices": get_args(flag_type)})
        description = format_flags(field.doc).replace("%", "%%")
        if options.get("action") == "append":
            description += " Repeatable."
        elif field.default not in (None, ()) and flag_type not in (str, validation.Switch):
            description += f" Default: {field.default}."
        group = groups[field.metadata["section"]]
        group.add_argument(_format_flag(field.name), dest=field.name, help=description, **options)


def get_flag_settings(arguments: Namespace) -> dict[str, Any]:
    """Return the settings that are given by flags, as keyword arguments."""
    values = {}
    for field in (*TABULAR_FIELDS, *IMAGE_FIELDS):
        if (value := getattr(arguments, field.name, None)) is not None:
            convert = _FLAG_CONVERTERS.get(_get_flag_type(field.type))
            values[field.name] = convert(field.name, value) if convert else value
    return values


def build_settings(arguments: Namespace, base_settings: Settings | None = None) -> Settings:
    """Build settings from `base_settings`, then the rules file, then the flags."""
    rules = read_rules(arguments.rules) if arguments.rules else {}
    values = merge_rules(rules, get_flag_settings(arguments))
    has_fixed_weight = "fairness_weight" in values or values.get("preset") == "paper"
    if arguments.command == "fit" and has_fixed_weight and "max_gap" in values:
        requirement = "must be omitted: a fixed fairness weight sets no goal"
        raise validation.create_value_error("max_gap", requirement, values["max_gap"])
    values = (base_settings.to_dict() if base_settings else {}) | values
    if missing := [name for name in ("target", "sensitive") if name not in values]:
        raise InputError(f"`{missing[0]}` is required; name its column.")
    if getattr(arguments, "images", None):
        return ImageSettings.from_values(**values)
    if names := [field.name for field in IMAGE_FIELDS if field.name in values]:
        raise InputError(f"`{names[0]}` applies only to images; set `images` to their directory.")
    return Settings.from_values(**values)


def import_downstream_model(name: str | None) -> Trainer | None:
    """Import MODULE:NAME, also from the working directory. A class is instantiated."""
    if name is None:
        return None
    sys.path.append(os.getcwd())
    try:
        trainer = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"`downstream_model` must be an importable MODULE:NAME: {error}."
        ) from error
    return trainer() if isinstance(trainer, type) else trainer
