"""The settings of a sweep's candidates."""

from collections.abc import Sequence

import pandas as pd

from keras_fairpre.auditing.alternatives import CONVERTER, GROUP, NOTHING
from keras_fairpre.errors import InputError
from keras_fairpre.schema.group_probabilities import holds_probabilities
from keras_fairpre.settings import MODES, SWEEPABLE_SETTINGS, Settings

type Values = Sequence[float] | Sequence[str]

_DEFAULT_LABEL_CHANGE = 0.12
_FEATURE_LIMITS = ("max_feature_change", "mutable_columns", "max_group_change")


def build_candidates(
    table: pd.DataFrame, base: Settings, vary: str, values: Values | None
) -> dict[str, Settings]:
    """Each candidate's settings, by the name of its directory."""
    if vary not in (names := (*SWEEPABLE_SETTINGS, "mode")):
        raise InputError(f"`vary` must be one of {names}. Received: vary={vary!r}")
    if vary in ("max_gap", "mode") and not base.has_goal:
        raise InputError("A fixed fairness weight sets no goal; vary `max_feature_change` instead.")
    if vary == "mode":
        modes = _list_modes(table, base) if values is None else values
        return {f"mode={mode}": _apply_mode(base, mode) for mode in modes or [None]}
    if values is None:
        goals = [min(1.0, factor * base.max_gap) for factor in (0.6, 1, 2, 4)]
        values = goals if vary == "max_gap" else [0.02, 0.05, 0.1, 0.3]
    if not len(values) or any(isinstance(value, str) or value <= 0 for value in values):
        raise InputError(f"`values` must all be above 0. Received: values={list(values)}")
    return {
        f"{vary}={value:g}": Settings.from_values(**base.to_dict() | {vary: value})
        for value in values
    }


def describe_needs(settings: Settings) -> str:
    """What a model that was trained on a converter's output needs at decision time."""
    if settings.reads_groups:
        return f"{CONVERTER} and {GROUP}"
    return CONVERTER if settings.blind and settings.max_feature_change != 0 else NOTHING


def _list_modes(table: pd.DataFrame, base: Settings) -> list[str]:
    names = base.sensitive
    is_estimated = set(names) <= set(table) and holds_probabilities(table, names)
    return [mode for mode in MODES if not (is_estimated and mode == "features")]


def _apply_mode(base: Settings, mode: object) -> Settings:
    if mode not in MODES:
        raise InputError(f"`values` must be among {tuple(MODES)}. Received: {mode!r}")
    values = base.to_dict() | {"max_label_change": base.max_label_change or _DEFAULT_LABEL_CHANGE}
    if mode in ("weights", "labels") or base.max_feature_change == 0:
        values = {name: value for name, value in values.items() if name not in _FEATURE_LIMITS}
    return Settings.from_values(**values | MODES[mode])
