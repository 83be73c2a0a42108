from argparse import ArgumentParser
from dataclasses import dataclass, fields
from typing import Annotated

import pytest

import keras_fairpre as kf
from keras_fairpre.cli import setting_flags
from keras_fairpre.cli.arguments import build_parser
from keras_fairpre.settings.validation import Range, define_setting

RELEASED_FLAGS = [
    ("--target y", "y"),
    ("--id ref", "ref"),
    *(
        (f"--{name} a --{name} b", ["a", "b"])
        for name in (
            *("sensitive", "freeze", "watch", "within", "drop", "categorical", "numeric"),
            *("only-up", "only-down", "unlink"),
        )
    ),
    ("--criterion separation", "separation"),
    ("--max-gap 0.1", 0.1),
    ("--max-feature-change 0.2", 0.2),
    ("--max-feature-change a=0.2 --max-feature-change b=0", {"a": 0.2, "b": 0.0}),
    ("--max-label-change 1", 1.0),
    ("--blind", True),
    ("--max-step a=2", {"a": 2.0}),
    ("--never-between k p q --never-between k r s", {"k": [["p", "q"], ["r", "s"]]}),
    ("--link a b --link c d", [["a", "b"], ["c", "d"]]),
    ("--max-row-changes 2", 2),
    ("--max-group-change sex=F=0.1", {"sex=F": 0.1}),
    ("--task regression", "regression"),
    ("--preset paper", "paper"),
    ("--fairness-weight 3", 3.0),
    ("--distance squared", "squared"),
    ("--inner-steps 2", 2),
    ("--steps 10", 10),
    ("--seed 0", 0),
    ("--image-size 32", 32),
    ("--image-size 32 48", [32, 48]),
    ("--max-pixel-change 0.1", 0.1),
    ("--width 8", 8),
    ("--converter-width 4", 4),
    ("--realism 1", 1.0),
    ("--frozen-upstream", True),
]


def parse_settings(flags):
    arguments = build_parser().parse_args(["fit", "train.csv", "--out", "model", *flags.split()])
    return setting_flags.get_flag_settings(arguments)


@pytest.mark.parametrize(("flags", "expected"), RELEASED_FLAGS)
def test_a_released_flag_gives_its_setting_and_no_other(flags, expected):
    name = flags.split()[0].removeprefix("--").replace("-", "_")
    assert repr(parse_settings(flags)) == repr({name: expected})  # repr tells 1 from 1.0


def test_a_number_and_named_numbers_cannot_be_mixed():
    with pytest.raises(kf.InputError, match="`max_feature_change` takes one number or"):
        parse_settings("--max-feature-change 0.1 --max-feature-change a=0.2")


def test_a_new_field_gets_a_flag():
    @dataclass(kw_only=True)
    class ExtendedSettings(kf.Settings):
        min_ratio: Annotated[float, Range(0, 1)] = define_setting(0.8, "ratios", "The 80% rule.")

    command = ArgumentParser(color=False)
    setting_flags.add_setting_flags(command, fields(ExtendedSettings))
    assert command.parse_args(["--min-ratio", "0.5"]).min_ratio == 0.5
    assert "ratios: --min-ratio F The 80% rule. Default: 0.8." in " ".join(
        command.format_help().split()
    )
