"""What the lead model's decisions mean for each group, and for segments of the table."""

import numpy as np
import pandas as pd

from keras_fairpre.auditing.audit_data import AuditData, DatasetVariant
from keras_fairpre.metrics.gaps import compute_large_group_gap, mask_large_groups
from keras_fairpre.metrics.rates import list_rate_terms
from keras_fairpre.schema import MIN_INDIVIDUALS, format_band


def build_group_tables(data: AuditData) -> list[dict[str, object]]:
    """A table for each watched or sensitive column and, if there are several, one for their intersections.

    A group of under `MIN_INDIVIDUALS` rows is omitted, since its name may identify a person.
    """
    schema, train = data.schema, data.original.train
    tables: list[dict[str, object]] = []
    sensitive = () if schema.groups.is_estimated else data.settings.sensitive
    for name in (*schema.get_watched_names(data.settings.watch), *sensitive):
        column = schema.columns[schema.get_column_index(name)]
        band = data.original.test.get_bands(name)
        counts = np.bincount(np.r_[band, train.get_bands(name)])
        names = {
            int(b): format_band(column, b) for b in np.unique(band) if counts[b] >= MIN_INDIVIDUALS
        }
        tables.append(
            {
                "by": name,
                "groups": _build_group_rows(data, band, names, np.eye(band.max() + 1)[band]),
            }
        )
    if len(data.settings.sensitive) > 1:
        counts = np.bincount(np.r_[data.groups, train.groups], minlength=len(schema.groups.names))
        names = {
            k: name for k, name in enumerate(schema.groups.names) if counts[k] >= MIN_INDIVIDUALS
        }
        rows = _build_group_rows(data, data.groups, names, data.original.test.get_memberships())
        tables.append({"by": "intersections", "groups": rows})
    return tables


def measure_watched_gaps(data: AuditData) -> dict[str, dict[str, float]]:
    """The models' mean gap by each watched column."""
    return {
        name: {
            key: float(
                np.mean(
                    [
                        compute_large_group_gap(s, band, data.weights)
                        for s in variant.scores.values()
                    ]
                )
            )
            for key, variant in data.variants.items()
        }
        for name in data.schema.get_watched_names(data.settings.watch)
        for band in [data.original.test.get_bands(name)]
    }


def _build_group_rows(
    data: AuditData, code: np.ndarray, names: dict[int, str], memberships: np.ndarray
) -> list[dict[str, object]]:
    rates = {
        key: _compute_group_rates(data, variant, code, memberships)
        for key, variant in data.variants.items()
    }
    return [
        {
            "group": name,
            "rows": int((code == k).sum()),
            **{key: table.get(k) for key, table in rates.items()},
        }
        for k, name in names.items()
    ]


def _compute_group_rates(
    data: AuditData, variant: DatasetVariant, code: np.ndarray, memberships: np.ndarray
) -> dict[int, dict[str, object]]:
    """The rates of each group that is large enough. `memberships` has shape [rows, codes]."""
    codes = np.unique(code[mask_large_groups(code)])
    selected, score = (
        data.select_rows(variant),
        data.get_positive_scores(variant.scores[variant.lead_name]),
    )
    members, terms = (
        memberships[:, codes].astype("float32"),
        list_rate_terms(data.is_truly_positive, selected),
    )
    weights = pd.DataFrame(memberships[:, codes] * data.weights[:, None], columns=codes)
    table = (weights.T @ terms.fillna(0) / (weights.T @ terms.notna().astype(float))).clip(0, 1)
    table.insert(
        1, "impact_ratio", table["selection_rate"] / (table["selection_rate"].max() or np.nan)
    )
    outcome = data.is_truly_positive if data.schema.class_count else data.labels
    resampled = (
        data.resample_weights
        @ (members * selected[:, None])
        / (data.resample_weights @ members).clip(1e-9)
    )
    resampled_ratios = {"impact_ratio": _divide_by_highest(resampled)}
    # Without `positive` a selection may be adverse, so the ratio is reported at both ends.
    if data.settings.positive is None:
        unselected = 1 - table["selection_rate"]
        table["non_selection_impact_ratio"] = unselected / (unselected.max() or np.nan)
        resampled_ratios["non_selection_impact_ratio"] = _divide_by_highest(1 - resampled)
    rates = table.to_dict("index")
    for index, row in enumerate(rates.values()):
        row["mean_score"] = float(np.average(score, weights=weights[codes[index]]))
        row["mean_label"] = float(np.average(outcome, weights=weights[codes[index]]))
        row["intervals"] = {
            key: np.quantile(values[:, index], [0.025, 0.975]).tolist()
            for key, values in {"selection_rate": resampled, **resampled_ratios}.items()
        }
    return dict(rates)


def _divide_by_highest(rates: np.ndarray) -> np.ndarray:
    """[resamples, groups]: each rate over the highest of its resample."""
    return np.asarray(rates / rates.max(1, keepdims=True).clip(1e-9))
