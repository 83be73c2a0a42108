"""What conversion did to the cells, and whether the rows are still plausible."""

from collections import Counter
from itertools import combinations

import numpy as np

from keras_fairpre.auditing.audit_data import AuditData
from keras_fairpre.schema import MIN_INDIVIDUALS, CategoryColumn, Column
from keras_fairpre.serialization.check_result import WeightSummary

_MAX_LISTED_MOVES = 10
_MAX_PAIRED_COLUMNS = 40


def summarize_changes(data: AuditData, sample_rows: int) -> dict[str, object]:
    """Shares and most frequent moves in the training rows. Rows themselves appear only on request.

    A move or a group of under `MIN_INDIVIDUALS` rows may identify a person, so it is omitted.
    """
    schema, old, new = data.schema, data.original.train, data.converted.train
    cells = (old.features != new.features) & ~(np.isnan(old.features) & np.isnan(new.features))
    group, factors = old.groups, new.weights / old.weights
    levels = [
        [
            column.get_levels(values)
            for column, values in zip(schema.features, table.features.T, strict=False)
        ]
        for table in (old, new)
    ]
    moves: Counter[tuple[str, str, str]] = Counter()
    for column, before, after, is_changed in zip(schema.features, *levels, cells.T, strict=True):
        pairs = Counter(zip(before[is_changed].tolist(), after[is_changed].tolist(), strict=True))
        for (source, target), count in pairs.most_common(_MAX_LISTED_MOVES):
            moves[column.name, column.format_level(source), column.format_level(target)] = count
    by_column = dict(
        zip((column.name for column in schema.features), cells.mean(0).tolist(), strict=True)
    )
    sample_indices = np.flatnonzero(cells.any(1))[:sample_rows]
    return {
        "cells": float(cells.mean()),
        "rows": float(cells.any(1).mean()),
        "labels": float((old.target != new.target).mean()),
        "weights": None if (factors == 1).all() else str(WeightSummary.from_weights(factors)),
        "by_column": dict(sorted(by_column.items(), key=lambda item: -item[1])),
        "by_group": {
            schema.groups.names[g]: {
                "cells": float(cells[group == g].mean()),
                "rows": float(cells[group == g].any(1).mean()),
            }
            for g in np.flatnonzero(np.bincount(group) >= MIN_INDIVIDUALS)
        },
        "moves": [
            {"column": name, "from": source, "to": target, "share": count / len(old)}
            for (name, source, target), count in moves.most_common(_MAX_LISTED_MOVES)
            if count >= MIN_INDIVIDUALS
        ],
        **_measure_plausibility(
            schema.features, levels[0], levels[1], np.argsort(-cells.mean(0))[:_MAX_PAIRED_COLUMNS]
        ),
        "samples": [
            {
                c.name: [
                    _format_value(c, old.features[row, index]),
                    _format_value(c, new.features[row, index]),
                ]
                for index, c in enumerate(schema.features)
            }
            for row in sample_indices
        ],
    }


def _measure_plausibility(
    columns: list[Column], old: list[np.ndarray], new: list[np.ndarray], paired: np.ndarray
) -> dict[str, float]:
    """`odd_rows` hold a pair of levels that the original never does, though chance would ten times.

    `growth` is the most that a level's frequency was multiplied.
    """
    rows, sizes = len(old[0]), [len(column.shares) for column in columns]
    counts = [np.bincount(levels, minlength=size) for levels, size in zip(old, sizes, strict=True)]
    is_implausible = np.zeros(rows, bool)
    for a, b in combinations(paired, 2):
        pair_counts = np.bincount(old[a] * sizes[b] + old[b], minlength=sizes[a] * sizes[b])
        is_absent = (pair_counts == 0) & (np.outer(counts[a], counts[b]).ravel() >= 10 * rows)
        is_implausible |= is_absent[new[a] * sizes[b] + new[b]]
    smoothing = 0.002 * rows  # so that a few rows are not a large factor
    growth = max(
        ((np.bincount(levels, minlength=len(count)) + smoothing) / (count + smoothing)).max()
        for levels, count in zip(new, counts, strict=True)
    )
    return {"odd_rows": float(is_implausible.mean()), "growth": float(growth)}


def _format_value(column: Column, value: float) -> str:
    if isinstance(column, CategoryColumn) or np.isnan(value):
        return column.format_level(int(np.nan_to_num(value)))
    return f"{value:.10g}"
