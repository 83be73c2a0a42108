"""The command line's grammar. Flags mirror keyword arguments."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from keras_fairpre import __version__
from keras_fairpre.cli import setting_flags
from keras_fairpre.cli.setting_flags import IMAGE_FIELDS, TABULAR_FIELDS, add_setting_flags
from keras_fairpre.errors import InputError
from keras_fairpre.settings import COLUMNS, MODES, PERIODS, SWEEPABLE_SETTINGS

type AddParser = Callable[..., ArgumentParser]
_DESCRIPTION = "Convert a table or images so that models trained on the result treat groups alike."
_GOAL_SETTINGS = (
    *("criterion", "positive", "max_gap", "max_overall_gap"),
    *("min_impact_ratio", "min_selection_rate"),
)
_EPILOG = "Exit status: 0 success, 1 the fit diverged, 2 bad input, 3 missed goal or flagged batch."


class _RaisingParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'.")


def build_parser() -> ArgumentParser:
    """Build the parser. Each command sets `command`, and the `module` that has `run_<command>`."""
    root = _RaisingParser(prog="fairpre", description=_DESCRIPTION, epilog=_EPILOG)
    root.add_argument("--version", action="version", version=__version__)
    add_parser = root.add_subparsers(required=True, metavar="COMMAND").add_parser

    demo = _add_command(add_parser, "demo", "demo", "convert the bundled Adult table")
    demo.add_argument("--out", type=Path, metavar="DIR", help="default: a new fairpre-demo")

    fit = _add_command(add_parser, "fit", "fitting", "learn a converter and check it")
    add = fit.add_argument
    add("train", type=Path, metavar="TRAIN", help="CSV, TSV, gzip, zip, Parquet, Feather or xlsx")
    add("--out", type=Path, required=True, metavar="DIR", help="the model directory")
    add("--start-from", type=Path, metavar="DIR", help="refit this model, with its settings")
    add_setting_flags(fit, TABULAR_FIELDS + IMAGE_FIELDS)

    convert = _add_command(add_parser, "convert", "deploying", "convert a file with a saved model")
    add = convert.add_argument
    add("model", type=Path, metavar="DIR")
    add("input", type=Path, metavar="INPUT")
    add("--out", type=Path, required=True, metavar="FILE")
    description = (
        "'convert' labels, or add weights, for training only; 'resample' repeats rows by weight"
    )
    add("--labels", choices=["convert", "keep", "resample"], help=description)
    add("--log", type=Path, metavar="FILE", help="for the owner only: each change or image source")

    check = _add_command(add_parser, "check", "deploying", "test whether a batch was converted")
    add = check.add_argument
    add("model", type=Path, metavar="MODEL", help="a model directory, or an export")
    add("batch", type=Path, metavar="BATCH", help="needs no labels or sensitive columns")

    monitor = _add_command(add_parser, "monitor", "monitoring", "judge a deployed model's scores")
    add = monitor.add_argument
    add("model", type=Path, metavar="MODEL", help="a model directory, or an export")
    add("scores", type=Path, metavar="SCORES", help="a table of scores and sensitive columns")
    add("--score", default="score", metavar="COL", help="scores or decisions (default: score)")
    add("--time-column", metavar="COL", help="defines the periods (default: the model's)")
    add("--period", choices=PERIODS, default="month", help="of dates (default: month)")
    add(
        "--weight", metavar="COL", help="sampling weights (default: the model's column, if present)"
    )
    add("--out", type=Path, metavar="FILE", help="a chart: .png, .svg or .pdf")
    add("--json", type=Path, metavar="FILE", help="each period's figures")

    export = _add_command(add_parser, "export", "deploying", "export for use without this package")
    add = export.add_argument
    add("model", type=Path, metavar="DIR", help="a model directory or an adjuster")
    add("--format", choices=["onnx", "tf_saved_model"], required=True)
    add("--out", type=Path, required=True, metavar="PATH")
    description = "a .keras or .onnx model of converted rows, so that the export gives its scores"
    add("--downstream-model", type=Path, metavar="FILE", help=description)
    add("--feature-names", nargs="+", metavar="COL", help="the columns of that model's matrix")

    audit = _add_audit_command(add_parser)

    sweep = _add_command(add_parser, "sweep", "auditing", "fit and compare goals, limits or modes")
    add = sweep.add_argument
    add("train", type=Path, metavar="TRAIN")
    add("--out", type=Path, required=True, metavar="DIR", help="run again to resume")
    choices = [name.replace("_", "-") for name in (*SWEEPABLE_SETTINGS, "mode")]
    add("--vary", choices=choices, default="max-gap", help="'mode' adds the simple alternatives")
    description = f"the values of that setting; modes are {', '.join(MODES)}"
    add("--values", type=_parse_sweep_value, nargs="+", metavar="V", help=description)
    add_setting_flags(sweep, TABULAR_FIELDS)

    adjust = _add_adjust_commands(add_parser)

    for add in (command.add_argument for command in (fit, sweep)):
        add("--rules", type=Path, metavar="FILE.toml", help="any settings; flags add to them")
    for add in (command.add_argument for command in (fit, audit, sweep)):
        description = "your estimator, or a function of (X, y) that trains one; imports MODULE"
        add("--downstream-model", metavar="MODULE:NAME", help=description)
    for add in (command.add_argument for command in (fit, convert, audit)):
        add("--images", type=Path, metavar="DIR", help="the directory of the table's image files")
        add("--image-column", metavar="COL", help="default: the first column that names a file")
    for add in (
        command.add_argument for command in (fit, convert, check, monitor, audit, sweep, *adjust)
    ):
        add("--encoding", help="of text files other than UTF-8 and UTF-16, such as cp1252")
        add("--sheet", metavar="NAME", help="of a workbook in which several could hold the table")
        add("--columns", nargs="+", metavar="COL", help="the names, for a file without a header")
        add("--date-format", metavar="FORMAT", help="of ambiguous dates, such as %%d/%%m/%%Y")
        add("--decimal", choices=".,", metavar="CHAR", help="'.' or ',', for ambiguous numbers")
    for command in (demo, fit, convert, monitor, export, audit, sweep, *adjust):
        command.add_argument("--overwrite", action="store_true", help="replace an earlier output")
    return root


def _parse_sweep_value(text: str) -> str | float:
    return text if text in MODES else float(text)


def _add_audit_command(add_parser: AddParser) -> ArgumentParser:
    audit = _add_command(add_parser, "audit", "auditing", "train and measure downstream models")
    add = audit.add_argument
    add("model", type=Path, nargs="?", metavar="DIR", help="a model directory")
    add("train", type=Path, metavar="TRAIN", help="original training rows")
    add("test", type=Path, metavar="TEST", help="original held-out rows, with their labels")
    add("--out", type=Path, required=True, metavar="REPORT.html")
    add("--json", type=Path, metavar="FILE", help="the same report as JSON")
    add("--cutoff", type=float, metavar="SCORE", help="default: select as many as are positive")
    add("--sample-rows", type=int, metavar="N", help="show N real rows, before and after")
    add("--paper-models", action="store_true", help="train the network without early stopping")
    add("--seeds", type=int, metavar="N", help="networks to train on images (default: 3)")
    description = "another tool's output, instead of DIR; the settings below, but for --positive, apply only to it"
    add("--converted", type=Path, nargs=2, metavar=("TRAIN", "TEST"), help=description)
    column_fields = [field for field in TABULAR_FIELDS if field.metadata["section"] == COLUMNS]
    goal_fields = [field for field in TABULAR_FIELDS if field.name in _GOAL_SETTINGS]
    add_setting_flags(audit, column_fields + goal_fields)
    return audit


def _add_adjust_commands(add_parser: AddParser) -> tuple[ArgumentParser, ArgumentParser]:
    summary = "make a model's scores fair, without retraining it"
    adjust = add_parser("adjust", help=summary, description=summary)
    add_parser = adjust.add_subparsers(required=True).add_parser
    fit = _add_command(add_parser, "fit", "adjusting", "learn the groups' score distributions")
    apply = _add_command(add_parser, "apply", "adjusting", "add a column of fair scores to a file")
    apply.add_argument("model", type=Path, metavar="DIR")
    for command, output_metavar in ((fit, "DIR"), (apply, "FILE")):
        add = command.add_argument
        add("scores", type=Path, metavar="SCORES", help="a table of scores and sensitive columns")
        add("--out", type=Path, required=True, metavar=output_metavar)
        add("--score", required=command is fit, metavar="COL", help="the scores' column")
        add("--id", metavar="COL", help="breaks ties between scores")
        parse, description = setting_flags.parse_named_number, "the unfairness to keep, 0 to 1"
        add("--epsilon", type=parse, action="append", metavar="[COL=]E", help=description)
    add = fit.add_argument
    add("--sensitive", required=True, action="append", metavar="COL", help="repeat in step order")
    add("--weight", metavar="COL", help="sample weights")
    description = "keep as much unfairness as this ratio allows, in place of --epsilon"
    add("--min-impact-ratio", type=float, metavar="F", help=description)
    add("--min-selection-rate", type=float, default=0.1, metavar="F", help="default: 0.1")
    add("--positive", choices=["high", "low"], help="the selected end; by default, both")
    add("--composition", choices=["joint", "marginal"], default="joint")
    add("--seed", type=int, default=0, metavar="N")
    return fit, apply


def _add_command(add_parser: AddParser, name: str, module: str, summary: str) -> ArgumentParser:
    command = add_parser(name, help=summary, description=summary)
    command.set_defaults(module=module, command=name)
    return command
