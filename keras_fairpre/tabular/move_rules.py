"""The owner's rules, built into the converter: a move that breaks one has probability 0."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.schema import (
    Column,
    ColumnRule,
    GroupLimit,
    Link,
    NumberColumn,
    Relations,
    get_blocks,
    get_columns,
    get_lattices,
)
from keras_fairpre.schema.links import compute_lattice_bounds
from keras_fairpre.schema.rules import mask_short_moves
from keras_fairpre.settings import Settings


class MoveRules:
    """The moves that a converter may make.

    Args:
        encoding: The column groups that it writes.
        output_columns: Their mutable columns, in the order of the converter's output.
        settings: The rules. The default settings have none.
        group_limits: Budgets for the rows of single groups.
        relations: What must still hold between a row's cells.
        max_quantile_move: The farthest that a number moves, unless to an adjacent level.

    Attributes:
        column_sets: For each column group, every column that its move may change.
        limit_shares: Shape [groups]: each one's part of a budget that a formula's operands share.
    """

    def __init__(
        self,
        encoding: LevelEncoding,
        output_columns: Sequence[Column],
        settings: Settings,
        group_limits: Sequence[GroupLimit] = (),
        relations: Relations | None = None,
        max_quantile_move: float = 1.0,
    ) -> None:
        self.encoding, self.output_columns = encoding, list(output_columns)
        self.group_limits, self._max_changes = list(group_limits), settings.max_row_changes
        self.monotone_names, self.max_columns = (
            settings.monotone_columns,
            settings.max_changed_columns,
        )
        relations, names = relations or Relations(), {column.name for column in output_columns}
        self._orders, self._max_quantile_move = relations.orders, max_quantile_move
        self.column_rules = {
            c.name: ColumnRule.from_settings(c, settings, relations, c.name not in names)
            for group in encoding.groups
            for c in get_columns(group)
        }
        operands = relations.get_operands()
        own = [{c.name for c in get_columns(group)} & names for group in encoding.groups]
        results = [{r for r in operands if operands[r] & columns} for columns in own]
        self.column_sets = [columns | more for columns, more in zip(own, results, strict=True)]
        self.limit_shares = 1 / np.array(
            [max((len(operands[r] & names) for r in more), default=1) for more in results]
        )
        # A link counts as all its mutable columns, though a move may leave some unchanged.
        unchanged = [
            sum(max(len(names.intersection(block)) - 2, 0) for block in get_blocks(group))
            for group in encoding.groups
        ]
        self._cell_counts = (
            np.array([len(columns) for columns in self.column_sets], float) - unchanged
        )
        self._is_restricted = {
            name: name not in self.monotone_names
            and not (rule.is_unrestricted and not any(name in o.names for o in self._orders))
            for name, rule in self.column_rules.items()
        }
        self._transitions = self._build_transitions()

    @property
    def ranks_moves(self) -> bool:
        """Whether `limit_row_changes` compares the probabilities of a row's moves."""
        return self._max_changes is not None

    def mask_allowed_levels(self, inputs: tf.Tensor, current: tf.Tensor) -> tf.Tensor | float:
        """[rows, levels]: 1 where a move from the one-hot `current` is allowed, else 0."""
        encoding, transitions = self.encoding, self._transitions
        mask = 1.0 if transitions is None else current @ tf.constant(transitions, current.dtype)
        if any(self._is_restricted.values()):
            sizes = [encoding.padding, *(len(group.shares) for group in encoding.groups)]
            padding, *levels = tf.split(current, sizes, 1)
            parts = [padding] if encoding.padding else []
            for group, level in zip(encoding.groups, levels, strict=True):
                parts.append(tf.ones_like(level))
                for column in (c for c in get_columns(group) if self._is_restricted[c.name]):
                    is_forbidden = self._mask_forbidden(inputs, column, get_lattices(group, column))
                    parts[-1] *= 1 - tf.cast(is_forbidden, current.dtype)
            mask *= tf.concat(parts, 1)
        for limit in self.group_limits:
            if limit.max_share == 0:
                mask *= 1 - self.mask_group_rows(inputs, limit, current.dtype)
        return mask

    def _build_transitions(self) -> np.ndarray | None:
        """[levels, levels]: 1 where a level may move to another, whatever its row. None if all may."""
        encoding, is_restricted = self.encoding, False
        transitions = encoding.membership @ encoding.membership.T
        for group, end in zip(encoding.groups, np.cumsum(encoding.sizes), strict=True):
            start = end - len(group.shares)
            own = transitions[start:end, start:end]
            if isinstance(group, Link):
                own[0] = 0  # a rare combination is kept
            elif isinstance(group, NumberColumn) and group.name not in self.monotone_names:
                own *= mask_short_moves(group, self._max_quantile_move)
            is_restricted |= not own.all()
        return transitions if is_restricted else None

    def _mask_forbidden(self, inputs: tf.Tensor, column: Column, lattices: np.ndarray) -> tf.Tensor:
        """[rows, levels]: the moves that break the column's rule, or pass another column's value."""
        values = self.encoding.gather_comparable(inputs, [column])
        is_forbidden = self.column_rules[column.name].is_forbidden(values, lattices)
        lows, highs = compute_lattice_bounds(lattices)
        for order in (order for order in self._orders if column.name in order.names):
            is_lower = order.lower == column.name
            bound = self.encoding.gather_named(inputs, [order.upper if is_lower else order.lower])
            excess = highs.max(1) - bound if is_lower else bound - lows.min(1)
            is_forbidden |= excess >= 0 if order.is_strict else excess > 0
        return is_forbidden

    def mask_group_rows(
        self, inputs: tf.Tensor, limit: GroupLimit, dtype: str = "float32"
    ) -> tf.Tensor:
        """[rows, 1]: 1 for the rows that `limit` is about, else 0."""
        encoding = self.encoding.create_sibling([limit.column])
        levels = tf.constant(encoding.concat_levels([limit.level_mask])[:, None], dtype)
        return encoding.encode_one_hot(inputs, dtype) @ levels

    def limit_expected_changes(self, probabilities: tf.Tensor, current: tf.Tensor) -> tf.Tensor:
        """Scale `probabilities`, [rows, levels], until a row expects at most `max_row_changes`."""
        if (limit := self._max_changes) is None:
            return probabilities
        counts, dtype = self._cell_counts[self.encoding.group_indices], probabilities.dtype
        moves, is_possible = probabilities * (1 - current), tf.constant(counts <= limit, dtype)
        expected = (moves * is_possible) @ tf.constant(counts[:, None], dtype)
        removed = moves * (1 - is_possible * limit / tf.maximum(expected, limit))
        return probabilities - removed + current * self.encoding.sum_within_groups(removed)

    def limit_row_changes(self, is_moved: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
        """Keep the likeliest moves that fit into `max_row_changes`. Shapes are [rows, groups]."""
        if self._max_changes is None:
            return is_moved
        count, dtype = len(self._cell_counts), is_moved.dtype
        # Coarse and distinct, so that every runtime puts them in the same order.
        ranks = tf.floor(probabilities * 1000 + 0.5) * count - tf.range(count, dtype=dtype)
        precedes = tf.cast(ranks[:, None, :] > ranks[:, :, None] - 0.5, dtype)
        changes = is_moved * tf.constant(self._cell_counts, dtype)
        totals = tf.reduce_sum(precedes * changes[:, None], 2)
        return is_moved * tf.cast(totals < self._max_changes + 0.5, dtype)

    def limit_drawn_levels(
        self, drawn: tf.Tensor, probabilities: tf.Tensor, current: tf.Tensor
    ) -> tf.Tensor:
        """`limit_row_changes`, for one-hot levels of shape [rows, levels]."""
        if self._max_changes is None:
            return drawn
        sum_by_group = self.encoding.sum_by_group
        is_moved = 1 - sum_by_group(drawn * current)
        is_moved = self.limit_row_changes(is_moved, sum_by_group(drawn * probabilities))
        return current + (drawn - current) * tf.gather(
            is_moved, self.encoding.group_indices, axis=1
        )
