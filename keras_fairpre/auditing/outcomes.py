"""Who gains and who pays: what conversion does to the lead model's decisions, group by group."""

import numpy as np

from keras_fairpre.auditing.audit_data import AuditData
from keras_fairpre.schema import MIN_INDIVIDUALS, NumberColumn

_MAX_COLUMNS = 8  # each costs a conversion of the test rows
_IMPROVEMENT = 0.1  # in quantiles


def measure_outcomes(data: AuditData) -> dict[str, object]:
    """Shares of each measured group's test rows.

    `gained` and `lost` compare the model trained on converted rows with the one trained on the
    original. `gained_by_edit` and `lost_by_edit` compare the first with itself, on true values.
    """
    old, new = data.original.test, data.converted.test
    before, after = data.select_rows(data.original), data.select_rows(data.converted)
    on_true_values = data.select_rows(data.converted, old)
    masks = {
        "gained": after & ~before,
        "lost": before & ~after,
        "gained_by_edit": after & ~on_true_values,
        "lost_by_edit": on_true_values & ~after,
    }
    change_rates = old.mask_changed_features(new).mean(0)
    ranked = [data.schema.features[index] for index in np.argsort(-change_rates, stable=True)]
    numbers = [c for c in ranked if isinstance(c, NumberColumn) and len(c.shares) > 3]
    improvements = []
    if data.conversion is not None:
        masks["resubmission"] = data.redrawn_selection != after
        improvements = [
            _measure_improvement(data, c, before, after) for c in numbers[:_MAX_COLUMNS]
        ]
    return {
        "decisions": {name: _average_by_group(data, mask) for name, mask in masks.items()},
        "improvements": improvements,
        "largest_moves": [
            move for c in numbers[:_MAX_COLUMNS] for move in _find_largest_moves(data, c)
        ],
    }


def _list_groups(data: AuditData) -> dict[str, np.ndarray]:
    codes = np.unique(data.groups[data.is_measured])
    return {data.schema.groups.names[code]: data.groups == code for code in codes}


def _average_by_group(data: AuditData, mask: np.ndarray) -> dict[str, float]:
    groups = _list_groups(data).items()
    return {name: float(np.average(mask, weights=data.weights * rows)) for name, rows in groups}


def _measure_improvement(
    data: AuditData, column: NumberColumn, before: np.ndarray, after: np.ndarray
) -> dict[str, object]:
    """The selections that are lost when a column moves the way that the original model favours."""
    test, original = data.original.test, data.original
    values = test.get_values(column.name)
    is_amount = np.isfinite(values) & ~column.mask_placeholders(values)
    amounts = np.sort(values[is_amount]) if is_amount.any() else np.zeros(1)
    offset = _IMPROVEMENT * len(amounts)
    candidates = {}
    for direction, ranks in (
        ("raised", np.searchsorted(amounts, values, "right") + offset),
        ("lowered", np.searchsorted(amounts, values, "left") - 1 - offset),
    ):
        moved = np.where(is_amount, amounts.take(ranks.astype(int), mode="clip"), values)
        candidates[direction] = test.replace_values({column.name: moved})
    selections = {key: data.select_rows(original, rows) for key, rows in candidates.items()}
    direction = max(selections, key=lambda key: selections[key].sum())
    return {
        "column": column.name,
        "direction": direction,
        "original": _average_by_group(data, before & ~selections[direction]),
        "converted": _average_by_group(
            data, after & ~data.convert_and_select(candidates[direction])
        ),
    }


def _find_largest_moves(data: AuditData, column: NumberColumn) -> list[dict[str, object]]:
    """For each group, the fall and the rise that `MIN_INDIVIDUALS` rows reach, since fewer may be known."""
    old, new = (variant.test.get_values(column.name) for variant in data.variants.values())
    steps = np.where(column.mask_placeholders(old), 0, np.nan_to_num(new - old))
    moves = []
    for name, rows in _list_groups(data).items():
        ordered = np.sort(steps[rows]).round(column.decimals)
        fall, rise = -min(ordered[MIN_INDIVIDUALS - 1], 0), max(ordered[-MIN_INDIVIDUALS], 0)
        if fall or rise:
            moves.append(
                {
                    "column": column.name,
                    "group": name,
                    "fall": abs(float(fall)),
                    "rise": float(rise),
                }
            )
    return moves
