"""The last stage of inference: compute formulas' results, and keep a row that a move would break."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.schema import ColumnRule, Formula, NumberColumn, Schema, mask_within_ranges
from keras_fairpre.settings import Settings
from keras_fairpre.tabular.replacements import round_to_single_precision

type Columns = dict[str, tf.Tensor]


class RelationGuard:
    """Makes every formula and order that holds in an input row hold in its output row.

    `MoveRules` already forbids each single move that would break an order. What is left is rare:
    two moves that cross, a result out of its range, and a row with a typo.

    Args:
        schema, settings: The relations, and the rules for their results.
        encoding: Any encoding of the converter's input.
    """

    def __init__(self, schema: Schema, settings: Settings, encoding: LevelEncoding) -> None:
        self._schema, self._settings, self._encoding = schema, settings, encoding
        self._relations = schema.relations.select(schema.mutable_names)
        self._columns = {c.name: c for c in schema.features}

    def apply(self, inputs: tf.Tensor, moves: tf.Tensor) -> tf.Tensor:
        """From the `moves` of `schema.moved_columns`, those of `schema.replaced_columns`."""
        schema, relations = self._schema, self._relations
        if not (relations.formulas or relations.orders):
            return moves
        nan = tf.constant(np.nan, "float64")
        moved_names = [column.name for column in schema.moved_columns]
        values, probabilities = (
            dict(zip(moved_names, tf.unstack(part, len(moved_names), 1), strict=True))
            for part in tf.split(moves, 2, 1)
        )
        names = sorted({name for relation in relations for name in relation.names})
        matrix = self._encoding.gather_named(inputs, names)
        old = dict(zip(names, tf.unstack(matrix, len(names), 1), strict=True))
        new = old | {n: fill_missing(values[n], old[n]) for n in names if n in values}
        violations = []
        for formula in (f for f in relations.formulas if f.result in schema.mutable_names):
            name, operands = formula.result, [n for n in formula.operands if n in values]
            weights = [
                tf.where(tf.math.is_nan(values[n]), 0 * probabilities[n], probabilities[n])
                for n in operands
            ]
            probabilities[name] = tf.reduce_max(weights, 0)
            is_stale = (probabilities[name] > 0) & ~tf.math.is_nan(old[name])
            new[name] = tf.where(is_stale, self._compute_result(formula, new), old[name])
            violations += [is_stale & mask for mask in self._mask_bad_results(formula, old, new)]
            values[name] = tf.where(is_stale & tf.not_equal(new[name], old[name]), new[name], nan)
        for order in relations.orders:
            before, after = (order.mask_broken(r[order.lower], r[order.upper]) for r in (old, new))
            violations.append(after & ~before)
        is_broken = tf.add_n([tf.cast(mask, "float64") for mask in violations])[:, None] > 0
        values, probabilities = (
            tf.stack([part[column.name] for column in schema.replaced_columns], 1)
            for part in (values, probabilities)
        )
        return tf.concat([tf.where(is_broken, nan, values), probabilities], 1)

    def _compute_result(self, formula: Formula, row: Columns) -> tf.Tensor:
        result = formula.compute(row, _fill_zeros)
        if formula.decimals is not None:
            # A constant divisor would be rewritten as a factor, which is inexact.
            scale = tf.gather(np.full(2, 10.0**formula.decimals), tf.cast(result > 0, "int64"))
            result = tf.floor(result * scale + formula.rounding_offset) / scale
        return round_to_single_precision(result, self._columns[formula.result].single_precision)

    def _mask_bad_results(
        self, formula: Formula, old: Columns, new: Columns
    ) -> Iterator[tf.Tensor]:
        column, before, after = (
            self._columns[formula.result],
            old[formula.result],
            new[formula.result],
        )
        assert isinstance(column, NumberColumn)
        rule = ColumnRule.from_settings(column, self._settings, self._relations)
        yield ~(tf.abs(before - formula.compute(old, _fill_zeros)) < formula.tolerance)
        yield ~(
            (after >= tf.minimum(before, column.low)) & (after <= tf.maximum(before, column.high))
        )
        yield (after - before > rule.max_increase) | (before - after > rule.max_decrease)
        for ranges in rule.partitions:
            yield tf.math.logical_xor(*(mask_within_ranges(v, v, ranges) for v in (before, after)))


def _fill_zeros(values: tf.Tensor) -> tf.Tensor:
    return fill_missing(values, np.float64(0))


def fill_missing(values: tf.Tensor, fallback: tf.Tensor) -> tf.Tensor:
    """`values`, with `fallback` in place of NaN."""
    return tf.where(tf.math.is_nan(values), fallback, values)
