"""The default converter: each cell is kept, or replaced by a value of another level."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.layers.networks import copy_in_precision
from keras_fairpre.layers.noise import draw_uniform
from keras_fairpre.schema import generate_salts
from keras_fairpre.schema.links import compute_level_centres
from keras_fairpre.tabular.column_converter import ColumnConverter, FrozenConverter
from keras_fairpre.tabular.level_shifts import LevelShifts
from keras_fairpre.tabular.move_rules import MoveRules
from keras_fairpre.tabular.replacements import ReplacementSampler
from keras_fairpre.training.batches import Batch
from keras_fairpre.training.constraints import Sample

_HEADROOM = 0.97  # so that sampling noise seldom takes a large table past a limit
_GROWTH_SLACK = 0.0005  # of all rows; lets a very rare level grow at all
_THINNING_ITERATIONS = 20
_MIN_SELECTED_SHARE = 0.66  # of the column groups; fewer leave too little room to meet the goal
_MIN_SELECTED_COUNT = 4
_CLOSE_DISTANCE = 1e-4  # ten times the largest rounding error of a probability in float32
_MAX_TREND = 6  # standard deviations


@dataclass(frozen=True)
class MoveConfig:
    """How a `KeepOrReplace` turns logits into moves."""

    keep_odds: float
    max_logit: float
    max_growth: float = np.inf  # of a level's frequency, after training
    trains_on_draws: bool = False  # or on the distribution itself


class KeepOrReplace(ColumnConverter):
    """Gives each column group a distribution over its levels.

    Args:
        input_encoding: The columns that the network reads.
        rules: The columns to write, and the moves that they may make.
        network: Maps [rows, input_encoding.width] to a logit for each level.
        config: How logits become moves.
    """

    def __init__(
        self,
        input_encoding: LevelEncoding,
        rules: MoveRules,
        network: keras.Model,
        config: MoveConfig,
    ) -> None:
        super().__init__(input_encoding, encoding := rules.encoding, network)
        self.rules, self.config, self._sampler = rules, config, ReplacementSampler(rules)
        monotone_rules = {
            n: rule for n, rule in rules.column_rules.items() if n in rules.monotone_names
        }
        self.shifts = LevelShifts(encoding, monotone_rules)
        self.is_selected = self.add_state("is_selected", [len(encoding.sizes)], 1.0)
        # These scale the probability of a move, so that the limits hold after training.
        self.allowance = self.add_state("allowance", [encoding.level_count], 1.0)
        self.group_allowances = [
            self.add_state(f"group_allowance_{index}", [len(encoding.sizes)], 1.0)
            for index in range(len(rules.group_limits))
        ]
        self._salts = generate_salts(encoding.level_count, 1, 0)
        centres = [compute_level_centres(group) for group in encoding.groups]
        self.is_numeric = np.array([values is not None for values in centres])
        pairs = zip(encoding.groups, centres, strict=True)
        filled = [np.zeros(len(g.shares)) if values is None else values for g, values in pairs]
        self.centres = encoding.concat_levels(filled).astype("float32")
        ranks = encoding.concat_levels([np.r_[0, _compute_ranks(values[1:])] for values in filled])
        trends = (ranks, self.centres.clip(-_MAX_TREND, _MAX_TREND))
        membership = encoding.membership[:, self.is_numeric]
        self._trends = np.hstack([trend[:, None] * membership for trend in trends]).astype(
            "float32"
        )
        self.output_width = sum(self._trends.shape)

    def encode_unchanged(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._append_trends(self.output_encoding.encode_one_hot(inputs))

    def sample(self, batch: Batch, training: bool) -> Sample:
        """Convert a batch by Gumbel-max, with the softmax's gradient passed straight through."""
        inputs, encoding = batch["inputs"], self.output_encoding
        current = encoding.encode_one_hot(inputs)
        probabilities = self.compute_probabilities(inputs, self.network, self.is_selected, training)
        levels = probabilities = self.shifts.to_level_probabilities(probabilities, current)
        if self.config.trains_on_draws:
            # The gradient is a softmax's at temperature 2, so that a rare move can recover.
            tempered = tf.sqrt(probabilities + 1e-20)
            tempered /= encoding.sum_within_groups(tempered)
            probabilities = _replace_gradient(probabilities, tempered)
            drawn = self._draw_gumbel_max(probabilities, batch["key"])
            drawn = self.rules.limit_drawn_levels(drawn, probabilities, current)
            levels = _replace_gradient(drawn, probabilities)
        change = tf.reduce_mean(1 - encoding.sum_by_group(probabilities * current), 0)
        return Sample(self._append_trends(levels), change, probabilities, inputs)

    def compute_level_effects(self, sample: Sample, gradient: tf.Tensor) -> tf.Tensor:
        """[rows, levels]: what each level, in place of the drawn one, adds to a linear score."""
        encoding, count = self.output_encoding, self.output_encoding.level_count
        effects = gradient[:, :count] + gradient[:, count : self.output_width] @ self._trends.T
        drawn = sample.value[:, :count] + encoding.shares.astype("float32")
        return effects - encoding.sum_within_groups(effects * drawn)

    def compute_probabilities(
        self, inputs: tf.Tensor, network: keras.Model, is_selected: tf.Tensor, training: bool
    ) -> tf.Tensor:
        """Each level slot's probability, of shape [rows, levels], in the precision of `network`."""
        dtype, encoding, config = network.inputs[0].dtype, self.output_encoding, self.config
        current = encoding.encode_one_hot(inputs, dtype)
        logits = network(self.input_encoding.encode(inputs, dtype), training=training)
        is_allowed = self.rules.mask_allowed_levels(inputs, current)
        prior = self.shifts.prior.astype(dtype) * tf.gather(is_selected, encoding.group_indices)
        prior, current = prior * is_allowed, self.shifts.mask_keeping_slots(current)
        odds = tf.exp(tf.maximum(tf.minimum(logits, config.max_logit), -config.max_logit))
        odds *= prior + current * (config.keep_odds - prior)
        return self.rules.limit_expected_changes(odds / encoding.sum_within_groups(odds), current)

    def freeze(self) -> FrozenConverter:
        variables = self.is_selected, self.allowance, *self.group_allowances
        is_selected, *scales = (variable.numpy().astype("float64") for variable in variables)
        draw_slots = partial(self._draw_slots, is_selected)
        draw = partial(draw_slots, copy_in_precision(self.network, "float64"))
        if not self.rules.ranks_moves:  # a rank needs its probability's last digits
            draw_quickly = partial(draw_slots, copy_in_precision(self.network, "float32"))
            draw = partial(_redraw_close_rows, draw_quickly, draw)
        return partial(self._infer_moves, draw, scales)

    def _draw_slots(
        self, is_selected: np.ndarray, network: keras.Model, inputs: tf.Tensor, uniforms: tf.Tensor
    ) -> tf.Tensor:
        """[rows, 2 * groups + 1]: the slots, their probabilities, and the distance to other slots."""
        encoding, is_selected = self.output_encoding, is_selected.astype(network.inputs[0].dtype)
        probabilities = self.compute_probabilities(inputs, network, is_selected, False)
        slots, distance = encoding.draw_levels(probabilities, uniforms)
        parts = slots, encoding.gather_levels(probabilities, slots), distance[:, None]
        return tf.concat([tf.cast(part, "float64") for part in parts], 1)

    def _infer_moves(
        self,
        draw: FrozenConverter,
        scales: list[np.ndarray],
        inputs: tf.Tensor,
        uniforms: tf.Tensor,
    ) -> tf.Tensor:
        rules, count = self.rules, len(self.output_encoding.sizes)
        level_draws, value_draws, thinning_draws = tf.split(uniforms, 3, axis=1)
        slots, probability, _ = tf.split(draw(inputs, level_draws), [count, count, 1], 1)
        slots = tf.cast(slots, "int64")
        allowance = tf.gather(scales[0], slots)
        for limit, scale in zip(rules.group_limits, scales[1:], strict=True):
            allowance *= 1 - rules.mask_group_rows(inputs, limit, "float64") * (1 - scale)
        levels, is_moved, shifts = self.shifts.resolve_slots(inputs, slots)
        is_moved = tf.cast(is_moved & (thinning_draws < allowance), "float64")
        probability *= allowance
        is_moved = rules.limit_row_changes(is_moved, probability)
        values = self._sampler.draw_values(inputs, levels, is_moved, value_draws, shifts)
        return tf.concat([values, self._sampler.expand_to_columns(probability)], 1)

    def select_columns(self, importances: np.ndarray, dropped_share: float) -> None:
        """Keep the most important groups within `max_changed_columns`.

        Beyond that limit, only the least important third may go, with at most `dropped_share`.
        """
        importances = importances * self.is_selected.numpy()
        is_selected, names = np.zeros(len(importances), bool), set[str]()
        for index in np.argsort(-importances, stable=True):
            extended = names | self.rules.column_sets[index]
            is_needed = importances[~is_selected].sum() >= dropped_share * importances.sum()
            is_needed |= (
                is_selected.mean() < _MIN_SELECTED_SHARE or is_selected.sum() < _MIN_SELECTED_COUNT
            )
            if is_needed and len(extended) <= (self.rules.max_columns or np.inf):
                is_selected[index], names = True, extended
        self.is_selected.assign(self.is_selected * is_selected.astype("float32"))

    @property
    def is_idle(self) -> bool:
        return not self.is_selected.numpy().any()

    def deselect_columns(self) -> None:
        """Replace no cell."""
        self.is_selected.assign(np.zeros(self.is_selected.shape))

    def _compute_moves(self, inputs: np.ndarray) -> np.ndarray:
        """[rows, levels]: the probability of each slot that does not keep the cell."""
        kept = self.shifts.mask_keeping_slots(self.output_encoding.encode_one_hot(inputs))
        probabilities = self.compute_probabilities(inputs, self.network, self.is_selected, False)
        return np.array(probabilities * (1 - kept))

    def enforce_limits(self, inputs: np.ndarray, limits: Sequence[float]) -> None:
        """Thin the moves until, in expectation, every limit and each level's growth cap hold."""
        encoding = self.output_encoding
        membership, indices = encoding.membership, encoding.group_indices
        if self.rules.max_columns:  # a short fit ends before its selection
            self.select_columns(self._compute_moves(inputs).sum(0) @ membership, 0)
        current, moves = encoding.encode_one_hot(inputs).numpy(), self._compute_moves(inputs)
        for limit, scale in zip(self.rules.group_limits, self.group_allowances, strict=True):
            rows = self.rules.mask_group_rows(inputs, limit).numpy()[:, 0] > 0
            change = moves[rows].sum(0) @ membership / max(rows.sum(), 1)
            shares = limit.max_share * self.rules.limit_shares
            scale.assign(np.minimum(1, _HEADROOM * shares / change.clip(1e-12)))
            moves[rows] *= scale.numpy()[indices]
        flow = (current.T @ moves / len(inputs)) * (membership @ membership.T)  # [from, to]
        capacity = (self.config.max_growth - 1) * current.mean(0).clip(1e-30) + _GROWTH_SLACK
        capacity[self.shifts.is_shift > 0] = np.inf  # a cap on one level would break the order
        allowance = np.ones(len(flow))
        for _ in range(_THINNING_ITERATIONS):  # less outflow from a level lowers its capacity
            allowance = np.minimum(1, (capacity + flow @ allowance) / flow.sum(0).clip(1e-12))
            change = (flow.sum(0) * allowance) @ membership
            allowance *= np.minimum(1, _HEADROOM * np.array(limits) / change.clip(1e-12))[indices]
        self.allowance.assign(allowance)

    def reset_limits(self) -> None:
        for scale in (self.allowance, *self.group_allowances):
            scale.assign(np.ones(scale.shape))

    def _draw_gumbel_max(self, probabilities: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        ratios = tf.stop_gradient(probabilities) / -tf.math.log(draw_uniform(keys, self._salts))
        parts = tf.split(ratios, self.output_encoding.sizes, axis=1)
        return tf.concat([tf.one_hot(tf.argmax(p, 1, "int32"), p.shape[1]) for p in parts], 1)

    def _append_trends(self, levels: tf.Tensor) -> tf.Tensor:
        shares = self.output_encoding.shares.astype("float32")
        return tf.concat([levels - shares, levels @ self._trends], 1)


def _redraw_close_rows(
    draw_quickly: FrozenConverter, draw: FrozenConverter, inputs: tf.Tensor, uniforms: tf.Tensor
) -> tf.Tensor:
    """In float32 a sum's last digit depends on the batch and the runtime, and can change a close draw."""
    drawn = draw_quickly(inputs, uniforms)
    rows = tf.where(drawn[:, -1] < _CLOSE_DISTANCE)[:, 0]

    def redraw_rows() -> tf.Tensor:
        redrawn = draw(tf.gather(inputs, rows), tf.gather(uniforms, rows))
        return tf.tensor_scatter_nd_update(drawn, rows[:, None], redrawn)

    return tf.cond(tf.shape(rows)[0] > 0, redraw_rows, lambda: drawn)


def _replace_gradient(value: tf.Tensor, surrogate: tf.Tensor) -> tf.Tensor:
    return surrogate + tf.stop_gradient(value - surrogate)


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Evenly spaced in the order of `values`, with a variance near 1."""
    distinct, ranks = np.unique(values, return_inverse=True)
    return np.linspace(-1.7, 1.7, len(distinct))[ranks]
