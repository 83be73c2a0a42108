"""Validate a training table against the settings, and infer its schema."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError, collect_faults, format_values, require_columns
from keras_fairpre.schema import cells, mutability
from keras_fairpre.schema import group_probabilities as estimated
from keras_fairpre.schema.bin_edges import find_bin_edges
from keras_fairpre.schema.binning import MAX_CATEGORIES, NumberBinner, fit_category_column
from keras_fairpre.schema.cells import ParsedColumn, parse_table
from keras_fairpre.schema.columns import MIN_INDIVIDUALS, CategoryColumn, Column, NumberColumn
from keras_fairpre.schema.feature_binning import FeatureBinner
from keras_fairpre.schema.groups import Groups, compute_band_matrix
from keras_fairpre.schema.identifiers import reject_identifier
from keras_fairpre.schema.individuals import identify_individuals
from keras_fairpre.schema.kinds import Kind, infer_kind
from keras_fairpre.schema.placeholders import assign_word_codes
from keras_fairpre.schema.rules import ColumnRule, parse_group_limits
from keras_fairpre.schema.schema import Schema
from keras_fairpre.schema.shift_selection import ShiftSelector
from keras_fairpre.settings import WEIGHT_COLUMN, Settings

MIN_TABLE_ROWS = 30
MAX_COLUMNS = 2000
MAX_SENSITIVE_COLUMNS = 8
MAX_GROUPS = 500
MAX_CLASSES = 30
MAX_SUBGROUPS = 1000  # groups times strata, with `within`
_MAX_NETWORK_COLUMNS = 48  # networks with more input columns memorise their rows
_MAX_INTEGER_CLASSES = 10  # with more distinct integers, `task="auto"` means regression
_MIN_BINS, _MAX_BINS = 4, 20
_TOTAL_BINS, _WIDE_TABLE_BINS = 400, 8  # a step's cost grows with the square of all levels
_ROWS_PER_BIN = 50  # a small table gets fewer bins, so that each has enough rows to train on
_TOTAL_LEVELS, _MIN_COLUMN_LEVELS = 2000, 20  # features share the total, to bound a step's cost
_MAX_SIGNAL_INDICATORS = 4  # only the largest classes and groups have the rows to guide binning


def infer_schema(table: pd.DataFrame, settings: Settings) -> Schema:
    """Infer only the schema; `prepare_table` also encodes the rows.

    Args:
        table: Training rows, under normalised column names.
        settings: The columns' roles and the rules.

    Returns:
        The schema. A table that does not suit `settings` raises an `InputError`.
    """
    validate_table(table, settings)
    parsed = parse_table(table)
    return fit_schema(parsed, settings, identify_individuals(parsed, settings))


def validate_table(table: pd.DataFrame, settings: Settings) -> None:
    """Raise an `InputError` if `table` is outside the size limits or lacks a required column."""
    if len(table) < MIN_TABLE_ROWS:
        size = f"has only {len(table)} rows" if len(table) else "is empty"
        raise InputError(f"The table {size}; a fit needs at least {MIN_TABLE_ROWS} rows.")
    if table.shape[1] > MAX_COLUMNS or len(settings.sensitive) > MAX_SENSITIVE_COLUMNS:
        raise InputError(
            f"The limits are {MAX_COLUMNS} columns, {MAX_SENSITIVE_COLUMNS} of them in `sensitive`, "
            f"and the table has {table.shape[1]} and {len(settings.sensitive)}; remove some."
        )
    with collect_faults() as catch_fault:
        for setting, names in settings.get_columns_by_setting().items():
            with catch_fault():
                require_columns(names, table.columns, f"named in `{setting}`")
    if not _get_feature_names(table, settings):
        raise InputError("The table has no feature columns, only the target and sensitive ones.")


def fit_schema(
    table: Mapping[str, ParsedColumn], settings: Settings, individuals: np.ndarray
) -> Schema:
    """The schema of a table that passed `validate_table`, given each row's individual."""
    names, kinds = _get_feature_names(table, settings), dict[str, Kind]()
    with collect_faults() as catch_fault:
        with catch_fault():
            target = fit_target_column(table[settings.target], settings, individuals)
        with catch_fault():
            groups, group_indices = _fit_any_groups(table, settings, individuals)
        for name in names:
            with catch_fault():
                kinds[name] = _resolve_kind(name, table[name], settings, individuals)
    signals = _compute_signals(target, table[settings.target], group_indices)
    signal = np.hstack(signals)
    max_levels = min(max(_TOTAL_LEVELS // len(names), _MIN_COLUMN_LEVELS), MAX_CATEGORIES)
    max_bins = np.clip(_TOTAL_BINS // len(names), _WIDE_TABLE_BINS, _MAX_BINS)
    bin_count = int(np.clip(len(individuals) // _ROWS_PER_BIN, _MIN_BINS, max_bins))
    features: dict[str, Column] = {}
    binners: dict[str, FeatureBinner] = {}
    for name, kind in kinds.items():
        if kind == "category":
            features[name] = fit_category_column(name, table[name], max_levels, individuals)
        else:
            numbers = cells.parse_numbers(table[name], dates := kind == "date")[0]
            finds_codes, words = settings.preset != "paper", {}
            if finds_codes and not dates and (words := assign_word_codes(table[name], individuals)):
                numbers = np.fmin(numbers, cells.look_up_words(table[name], words))
            binners[name] = FeatureBinner(
                name, numbers, bin_count, individuals, signal, dates, finds_codes, words
            )
            features[name] = binners[name].build_column()
    values = {}
    with collect_faults() as catch_fault:
        for name, column in features.items():
            with catch_fault():
                values[name] = column.encode(table[name])
    ranking = mutability.rank_columns(features, values, signal)
    top_columns = [features[name] for name in ranking[: mutability.MAX_MUTABLE_COLUMNS]]
    for name, edges in find_bin_edges(top_columns, values).items():
        features[name] = binners[name].build_column(edges)
    ranked = [features[name] for name in ranking]
    selector = ShiftSelector(ranked, values, *signals)
    replaced, shifted, links, relations = mutability.choose_mutable_columns(
        ranked, values, settings, individuals, selector
    )
    mutable_names = sorted({*replaced, *shifted})
    # Only a column that the converter writes needs lattices.
    for name in {*mutable_names, *(name for link in links for name in link.names)}:
        if name in binners:
            features[name] = binners[name].build_column_with_lattices()
    links = [replace(link, columns=[features[c.name] for c in link.columns]) for link in links]
    columns, within = list(features.values()), list(settings.within)
    unused = sorted({*ranking[_MAX_NETWORK_COLUMNS:], *shifted} - {*replaced, *within})
    schema = Schema(
        features=columns,
        groups=groups,
        target=target,
        id=settings.id,
        mutable_names=mutable_names,
        blind=settings.blind or settings.reweight or groups.is_estimated,
        links=links,
        within=within,
        unused_names=unused,
        relations=relations,
        protected_names=mutability.find_protected_names(columns, settings),
        monotone_names=sorted(settings.monotone_columns),
        shifted_levels={name: selector.order_levels(features[name]).tolist() for name in shifted},
        tilt=_choose_tilt(settings, target, bool(mutable_names)),
    )
    if mutable_names and not schema.network_input_columns:
        raise InputError(
            "A `blind` converter needs a feature to read that is not in `monotone_columns`."
        )
    validate_rules(schema, settings)
    return schema


def _choose_tilt(settings: Settings, target: Column, moves_features: bool) -> str:
    """The closed form needs a goal, and features that tell the downstream model no more than it."""
    if settings.reweight:
        return "weights"
    can_flip = settings.max_label_change and isinstance(target, CategoryColumn)
    return (
        "labels"
        if can_flip and settings.has_goal and (settings.blind or not moves_features)
        else ""
    )


def _fit_any_groups(
    table: cells.TableLike, settings: Settings, individuals: np.ndarray
) -> tuple[Groups, np.ndarray]:
    """`fit_groups`, or groups that are drawn from columns of probabilities."""
    names = settings.sensitive
    if settings.reads_groups or not estimated.holds_probabilities(table, names):
        return fit_groups(table, settings, individuals)
    probabilities = estimated.read_probabilities(table, names)
    groups = estimated.fit_estimated_groups(probabilities, names)
    return groups, groups.get_indices(estimated.draw_indicators(probabilities))


def validate_rules(schema: Schema, settings: Settings) -> None:
    """Raise an `InputError` for a rule that does not suit its column, or too many subgroups."""
    for column in schema.features:
        ColumnRule.from_settings(column, settings)
    parse_group_limits(schema.groups, settings)
    if schema.tilt == "weights" and WEIGHT_COLUMN in (c.name for c in schema.columns):
        raise InputError(
            f"`reweight` adds the column {WEIGHT_COLUMN!r}, which the table has; rename it, or name "
            "it in `weight_column`."
        )
    if schema.tilt and not settings.has_goal:
        raise InputError(
            "The earlier converter needs a goal, so `fairness_weight` must be omitted."
        )
    if schema.groups.is_estimated and settings.max_label_change and not schema.tilt:
        raise InputError(
            "With probabilities in `sensitive`, labels can change only if they are classes and the "
            "fit has a goal; set `reweight` in place of `max_label_change`."
        )
    subgroup_count = schema.count_strata(settings.get_criterion()) * len(schema.groups.combinations)
    if schema.within and subgroup_count > MAX_SUBGROUPS:
        raise InputError(
            f"The groups within {format_values(schema.within)} form {subgroup_count} subgroups and "
            f"the limit is {MAX_SUBGROUPS}; merge some values, or name fewer columns in `within`."
        )


def fit_target_column(
    labels: cells.ColumnLike, settings: Settings, individuals: np.ndarray
) -> Column:
    """Fit the levels of the target.

    Args:
        labels: The target's training cells.
        settings: Gives the target's name and the task.
        individuals: Each row's individual, of shape [rows].

    Returns:
        A `CategoryColumn` of the classes, or a `NumberColumn` for regression.
    """
    name, labels = settings.target, cells.parse_column(labels)
    holds_numbers = name not in settings.categorical and infer_kind(name, labels) == "number"
    if holds_numbers:
        values = cells.parse_numbers(labels)[0]
        has_label = np.isfinite(values)
        if _is_regression(np.unique(values[has_label]), settings):
            binner = NumberBinner(name, values, _MAX_BINS, individuals)
            column = binner.build_column()
            return binner.add_lattices(column) if settings.max_label_change else column
    elif settings.task == "regression":
        raise InputError(f"The target {name!r} must hold numbers when `task` is 'regression'.")
    else:
        has_label = (labels.texts.str.strip() != "").to_numpy()[labels.codes]
    labels = labels if has_label.all() else ParsedColumn(labels.cells[has_label])
    row_counts = pd.Series(np.bincount(labels.codes, minlength=len(labels.texts)))
    class_sizes = row_counts.groupby(pd.Series(labels.get_tokens(holds_numbers))).sum()
    _validate_classes(name, class_sizes.drop(""))
    return fit_category_column(name, labels, holds_numbers=holds_numbers)


def fit_groups(
    table: cells.TableLike, settings: Settings, individuals: np.ndarray
) -> tuple[Groups, np.ndarray]:
    """Fit the levels of the sensitive columns, and find their combinations.

    Args:
        table: Training rows that hold the sensitive columns.
        settings: Gives their names and declared kinds.
        individuals: Each row's individual, of shape [rows].

    Returns:
        The groups, and each row's group index, of shape [rows].
    """
    parsed = parse_table(table)
    columns: list[Column] = []
    for name in settings.sensitive:
        kind = _resolve_kind(name, parsed[name], settings, individuals)
        if kind == "category":
            columns.append(fit_category_column(name, parsed[name], individuals=individuals))
        else:
            numbers = cells.parse_numbers(parsed[name], dates := kind == "date")[0]
            binner = NumberBinner(name, numbers, _MAX_BINS, individuals, dates=dates)
            columns.append(binner.build_column())
    values = np.column_stack([column.encode(parsed[column.name]) for column in columns])
    bands = compute_band_matrix(columns, values)
    if (is_constant := np.ptp(bands, axis=0) == 0).any():
        raise InputError(
            f"The sensitive column {columns[is_constant.argmax()].name!r} has only one group of "
            f"{MIN_INDIVIDUALS} individuals or more; fairness needs at least two to compare."
        )
    combinations = pd.DataFrame(bands).value_counts().sort_index().index.to_frame().to_numpy()
    if len(combinations) > MAX_GROUPS:
        raise InputError(
            f"The sensitive columns form {len(combinations)} groups and the limit is "
            f"{MAX_GROUPS}; merge some of their values, or name fewer in `sensitive`."
        )
    groups = Groups(columns, combinations.tolist())
    return groups, groups.get_indices(values)


def _get_feature_names(table: cells.TableLike, settings: Settings) -> list[str]:
    other_roles = {settings.id, settings.weight_column}
    return sorted(set(table) - {settings.target, *settings.sensitive, *settings.drop} - other_roles)


def _resolve_kind(
    name: str, column: ParsedColumn, settings: Settings, individuals: np.ndarray
) -> Kind:
    """The declared or inferred kind of a column. An identifier raises an `InputError`."""
    kind: Kind = "category" if name in settings.categorical else "number"
    if not (is_declared := name in settings.categorical or name in settings.numeric):
        kind = infer_kind(name, column)
    reject_identifier(name, column, kind, is_declared, individuals)
    return kind


def _is_regression(distinct_labels: np.ndarray, settings: Settings) -> bool:
    if settings.task != "auto":
        return settings.task == "regression" and len(distinct_labels) > 1
    is_quantity = bool((distinct_labels % 1).any()) or settings.target in settings.numeric
    return len(distinct_labels) > (2 if is_quantity else _MAX_INTEGER_CLASSES)


def _validate_classes(name: str, sizes: pd.Series) -> None:
    """Raise an `InputError` unless the row count of each class, in `sizes`, allows a fit."""
    if len(sizes) < 2:
        received = f"only one class, {sizes.index[0]!r}" if len(sizes) else "no values"
        raise InputError(f"The target {name!r} has {received}; it needs at least two classes.")
    if len(sizes) > MAX_CLASSES:
        raise InputError(
            f"The target {name!r} has {len(sizes)} classes and the limit is {MAX_CLASSES}; "
            "merge some, or check that `target` names the right column."
        )
    if rare_classes := format_values(sizes.index[sizes < MIN_INDIVIDUALS]):
        raise InputError(
            f"The target {name!r} has under {MIN_INDIVIDUALS} rows of {rare_classes}; "
            "correct, merge or remove such rows."
        )


def _compute_signals(target: Column, labels: ParsedColumn, groups: np.ndarray) -> list[np.ndarray]:
    """The label, and the largest groups, each as standardised columns of shape [rows, columns]."""
    levels = target.get_levels(target.encode(labels))
    is_regression = isinstance(target, NumberColumn)
    label_signal = np.cumsum(target.shares)[levels] if is_regression else _encode_largest(levels)
    signals = label_signal.reshape(len(levels), -1), _encode_largest(groups)
    return [(signal - signal.mean(0)) / (signal.std(0) + 1e-9) for signal in signals]


def _encode_largest(codes: np.ndarray) -> np.ndarray:
    """One-hot columns for the most frequent codes. The least frequent is redundant."""
    counts = np.bincount(codes)
    column_count = int(np.clip(np.count_nonzero(counts) - 1, 1, _MAX_SIGNAL_INDICATORS))
    return codes[:, None] == np.argsort(-counts, stable=True)[:column_count]
