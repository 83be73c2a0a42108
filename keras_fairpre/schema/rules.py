"""The rules for moves that the settings give, in terms of canonical values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError, format_values
from keras_fairpre.schema.columns import MAX_VALUE, CategoryColumn, Column, NumberColumn
from keras_fairpre.schema.groups import Groups, format_band, get_level_bands
from keras_fairpre.schema.links import compute_lattice_bounds
from keras_fairpre.schema.relations import Ranges, Relations, mask_within_ranges
from keras_fairpre.settings import Settings


@dataclass(frozen=True)
class ColumnRule:
    """The moves that one column may make.

    Attributes:
        max_decrease, max_increase: The limits on one move.
        separated_values: Sets of canonical values; none may become another of its set.
        tolerance: Canonical values closer than this are equal.
        fills_missing: Whether a missing cell may be replaced.
        partitions: Sets of ranges, none of which a cell may enter or leave.
    """

    max_decrease: float
    max_increase: float
    separated_values: list[np.ndarray]
    tolerance: float
    fills_missing: bool
    partitions: Sequence[Ranges] = ()

    @classmethod
    def from_settings(
        cls,
        column: Column,
        settings: Settings,
        relations: Relations | None = None,
        is_frozen: bool = False,
    ) -> ColumnRule:
        """The rule for `column`. A setting that does not suit it raises an `InputError`."""
        name, relations = column.name, relations or Relations()
        if name in settings.monotone_columns and (
            isinstance(column, CategoryColumn) or column.has_time_of_day
        ):
            raise InputError(
                f"`monotone_columns` takes numbers, and dates without a time. Received: {name!r}"
            )
        for setting in ("only_up", "only_down", "max_step"):
            if isinstance(column, CategoryColumn) and name in (getattr(settings, setting) or ()):
                raise InputError(
                    f"`{setting}` needs a number or a date, and {name!r} holds categories; name "
                    "the moves to avoid in `never_between`."
                )
        is_frozen |= settings.get_change_limit(name) == 0
        max_step = 0.0 if is_frozen else float((settings.max_step or {}).get(name, np.inf))
        max_decrease = 0.0 if name in settings.only_up else max_step
        max_increase = 0.0 if name in settings.only_down else max_step
        value_sets = (settings.never_between or {}).get(name, [])
        separated_values = [_encode_separated_values(column, values) for values in value_sets]
        # A missing number has no direction or distance, and a missing date no time to keep.
        fills_missing = max_decrease == max_increase == np.inf and not column.has_time_of_day
        fills_missing &= not any(name in formula.names for formula in relations.formulas)
        partitions = [p.ranges[name] for p in relations.presences if name in p.ranges]
        limits = max_decrease, max_increase
        return cls(*limits, separated_values, column.tolerance, fills_missing, partitions)

    @property
    def is_unrestricted(self) -> bool:
        """Whether every move is allowed."""
        return self.fills_missing and not (self.separated_values or self.partitions)

    def is_forbidden(self, old: np.ndarray, lattices: np.ndarray) -> np.ndarray:
        """Mask the forbidden moves. A level is within the step limit if its nearest value is.

        Args:
            old: Values from `make_comparable`, of shape [rows, 1]. Only operators are applied to
                it, so a tensor also works, and gives a tensor.
            lattices: The levels' lattices from `get_lattices`, of shape [levels, replacements, 4].

        Returns:
            Booleans of shape [rows, levels].
        """
        lows, highs = compute_lattice_bounds(lattices)
        low, high = lows.min(1), highs.max(1)
        forbidden = (low - old > self.max_increase) | (old - high > self.max_decrease)
        if not self.fills_missing:
            forbidden |= old < -MAX_VALUE
        is_change = (abs(low - old) > self.tolerance) | (abs(high - old) > self.tolerance)
        for values in self.separated_values:
            distances = np.maximum(lows[..., None] - values, values - highs[..., None])
            is_near = (distances < self.tolerance).any((1, 2))
            for value in values:
                forbidden |= (abs(old - value) < self.tolerance) & is_near & is_change
        for ranges in self.partitions:
            is_inside = mask_within_ranges(old, old, ranges)
            enters = np.any([(lows <= end) & (highs >= start) for start, end in ranges], (0, 2))
            leaves = ~mask_within_ranges(lows, highs, ranges).all(1)
            forbidden |= (is_inside & leaves) | (~is_inside & enters)
        return forbidden


def mask_short_moves(column: NumberColumn, max_quantile_move: float) -> np.ndarray:
    """[levels, levels]: whether two levels are adjacent, or their mean quantiles are near enough.

    A value that most rows hold, such as 0, is far from all others, so it widens the limit. A missing
    number may become any.
    """
    shares = np.array(column.shares[1:]) / (sum(column.shares[1:]) or 1)
    quantiles, indices = np.cumsum(shares) - shares / 2, np.arange(len(shares))
    limit = max(max_quantile_move, shares.max() / 2 + max_quantile_move / 5)
    is_short = np.abs(quantiles - quantiles[:, None]) <= limit
    return np.pad(is_short | (np.abs(indices - indices[:, None]) < 2), (1, 0), constant_values=True)


@dataclass(frozen=True)
class GroupLimit:
    """At most `max_share` may change of the rows whose sensitive `column` is in `level_mask`."""

    name: str
    column: Column
    level_mask: np.ndarray
    max_share: float


def parse_group_limits(groups: Groups, settings: Settings) -> list[GroupLimit]:
    """The limits in `max_group_change`. An unknown group raises an `InputError`."""
    known = {
        format_band(column, band): (column, get_level_bands(column) == band)
        for column in groups.columns
        for band in np.unique(get_level_bands(column)[np.array(column.shares) > 0])
    }
    folded = {name.casefold(): value for name, value in known.items()}
    limits = []
    for name, share in (settings.max_group_change or {}).items():
        if name.casefold() not in folded:
            names = format_values(known)
            raise InputError(f"`max_group_change` names {name!r}; the groups are {names}.")
        limits.append(GroupLimit(name, *folded[name.casefold()], share))
    return limits


def _encode_separated_values(column: Column, values: Sequence[object]) -> np.ndarray:
    """One list of `never_between` as canonical values. An unknown value would have no effect."""
    encoded = column.encode(pd.Series([str(value) for value in values]))
    is_unknown, hint = np.isnan(encoded), ""
    if isinstance(column, CategoryColumn):
        is_unknown, hint = encoded == 0, f"; it has {format_values(column.labels)}"
    if is_unknown.any():
        raise InputError(
            f"`never_between` names {values[int(is_unknown.argmax())]!r}, which {column.name!r} holds "
            f"too seldom or never{hint}."
        )
    return encoded
