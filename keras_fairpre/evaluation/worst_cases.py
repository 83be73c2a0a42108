"""Search for what a verdict over all rows and all columns would hide."""

from collections.abc import Sequence

import numpy as np

from keras_fairpre.evaluation.boosting import compute_boosting_scores
from keras_fairpre.evaluation.fairness import FairnessEvaluator
from keras_fairpre.metrics.gaps import MIN_GROUP_ROWS
from keras_fairpre.schema import Column, EncodedTable, format_band
from keras_fairpre.serialization.check_result import ColumnSubset, Segment

_MIN_SEGMENT_ROWS = 4 * MIN_GROUP_ROWS
_MAX_SUBSET_ROWS = 20_000  # to train on


def find_worse_segments(
    fairness: FairnessEvaluator, before: np.ndarray, after: np.ndarray, columns: Sequence[Column]
) -> list[Segment]:
    """The values of one of `columns` within which the gap grew beyond noise, worst first.

    Args:
        fairness: Holds the unconverted rows, which define the segments.
        before, after: The scores of the models trained on original and on converted rows.
        columns: The features to search.
    """
    segments, names = [], fairness.rows.schema.groups.names
    for column in columns:
        bands = fairness.rows.get_bands(column.name)
        for band in np.flatnonzero(np.bincount(bands) >= _MIN_SEGMENT_ROWS):
            segment = fairness.select_rows(rows := bands == band)
            old, new = (segment.compute_gaps(scores[rows]) for scores in (before, after))
            # Two margins, since both gaps are noisy and many segments are tried.
            growth = new.gap - old.gap - 2 * new.margin
            evidence = np.where(new.min_row_counts >= MIN_GROUP_ROWS, growth, -1)
            if evidence[pair := evidence.argmax()] > 0:
                between = [names[group] for group in new.groups[pair]]
                gaps = (float(values[pair]) for values in (old.gap, new.gap, new.margin))
                result = Segment(format_band(column, int(band)), int(rows.sum()), between, *gaps)
                segments.append((evidence[pair], result))
    return [segment for _, segment in sorted(segments, key=lambda item: -item[0])]


def evaluate_column_subsets(
    fairness: FairnessEvaluator,
    train: EncodedTable,
    test: EncodedTable,
    change_rates: np.ndarray,
    subset_count: int,
) -> list[ColumnSubset]:
    """Train boosting on converted rows less some columns, as a recipient may. Largest gap first.

    Args:
        fairness: Holds the rows of `test`.
        train, test: Converted rows.
        change_rates: The share of rows in which each feature changed, of shape [features].
        subset_count: The most models to train.
    """
    schema, train, results = train.schema, train[:_MAX_SUBSET_ROWS], []
    for dropped in _choose_dropped_columns(train, change_rates, fairness.settings.seed)[
        :subset_count
    ]:
        kept = np.delete(np.arange(len(schema.features)), dropped)
        columns = [schema.features[index] for index in kept]
        inputs = train.features[:, kept], train.labels, test.features[:, kept], train.sample_weight
        metrics = fairness.compute_metrics(
            compute_boosting_scores(columns, schema.class_count, *inputs)
        )
        results.append(ColumnSubset([schema.features[index].name for index in dropped], metrics))
    return sorted(results, key=lambda subset: -(subset.metrics.gap or 0))


def _choose_dropped_columns(
    train: EncodedTable, change_rates: np.ndarray, seed: int
) -> list[tuple[int, ...]]:
    """Moves in some columns offset the proxies in others, so dropping either kind opens a gap."""
    changed, proxies = np.argsort(-change_rates), rank_proxies(train)
    rng, count = np.random.default_rng(seed), len(changed)
    subsets = [changed[:5], proxies[:2], changed[:2], changed[:1], proxies[:1], proxies[:5]]
    subsets += [rng.permutation(count)[: count // 2] for _ in range(4)]
    trimmed = (tuple(sorted(subset[: count - 1].tolist())) for subset in subsets)
    return list(dict.fromkeys(filter(None, trimmed)))


def rank_proxies(rows: EncodedTable) -> np.ndarray:
    """The features' indices, in descending order of their dependence on the group."""
    dependence = [
        _measure_dependence(column.get_levels(values), rows.groups)
        for column, values in zip(rows.schema.features, rows.features.T, strict=True)
    ]
    return np.argsort(dependence)[::-1]


def _measure_dependence(levels: np.ndarray, groups: np.ndarray) -> float:
    """The total variation distance from independence."""
    joint = np.zeros((levels.max() + 1, groups.max() + 1))
    np.add.at(joint, (levels, groups), 1 / len(levels))
    return float(np.abs(joint - np.outer(joint.sum(1), joint.sum(0))).sum() / 2)
