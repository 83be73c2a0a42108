"""What determines the architecture of a table's converter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.layers.encoding import EncodingConstants, LevelEncoding
from keras_fairpre.layers.networks import build_dense
from keras_fairpre.schema import ColumnGroup, get_columns
from keras_fairpre.tabular.column_converter import ColumnConverter
from keras_fairpre.training.batches import Batch
from keras_fairpre.training.components import ConversionBranch, ModelSpec


@dataclass(frozen=True, kw_only=True)
class TableConstants(EncodingConstants):
    """Constants that inference uses. A model stores them, so the defaults are free to change."""

    hidden_width: int = 64
    hidden_layer_count: int = 2
    label_hidden_layer_count: int = 0  # downstream models miss intricate patterns of flipped labels
    residual_block_count: int = 4  # in the paper preset
    paper_keep_logit: float = 6.0  # of a cell's own category; 0 omits the skip connections
    keep_odds: float = 150.0  # training starts with nearly all cells kept
    label_keep_odds: float = 20.0
    max_logit: float = 30.0  # keeps the odds finite in float32
    value_salt_seed: int = 0  # of the hash of a row's values
    max_quantile_move: float = 0.43  # a longer move makes another person of a row
    shift_slot_count: int = 256  # of equal probability, in a shifted column
    shift_rank: int = 16  # more directions need more rows than a small group has
    rank_threshold_count: int = 24  # the selection rates at which a plan holds the goals


@dataclass(frozen=True, eq=False)
class TableSpec(ModelSpec):
    """A table's specification, with the encodings that its recipes share."""

    constants: TableConstants

    @cached_property
    def input_encoding(self) -> LevelEncoding:
        """What the feature converter reads."""
        return self.create_encoding(self.schema.network_input_columns)

    @cached_property
    def mutable_encoding(self) -> LevelEncoding:
        """What the feature converter writes."""
        return self.create_encoding(self.schema.column_groups)

    @cached_property
    def immutable_encoding(self) -> LevelEncoding:
        """The features that never change."""
        schema = self.schema
        return self.create_encoding(
            [c for c in schema.features if c.name not in schema.mutable_names]
        )

    def create_encoding(self, groups: Sequence[ColumnGroup]) -> LevelEncoding:
        """The encoding of those `groups` that the networks use."""
        used = [group for group in groups if group.name not in self.schema.unused_names]
        return LevelEncoding(
            used, self.schema.columns, self.constants, self.settings.preset != "paper"
        )

    def get_change_limits(self, default: float) -> list[float]:
        """Each column group's limit: the least of its columns', and of its part in a result's."""
        schema, get_limit = self.schema, self.settings.get_change_limit
        limits = {c.name: [get_limit(c.name)] for c in schema.features}
        for result, operands in schema.relations.get_operands().items():
            for name in (moved := operands & {column.name for column in schema.moved_columns}):
                limits[name].append((get_limit(result) or 0) / len(moved))
        return [
            min((v for c in get_columns(group) for v in limits[c.name] if v), default=default)
            for group in schema.column_groups
        ]

    def assemble_features(self, batch: Batch, converted: tf.Tensor | None) -> tf.Tensor:
        """The upstream model's input: any converted columns, then the immutable ones."""
        immutable = self.immutable_encoding.encode(batch["inputs"])
        return immutable if converted is None else tf.concat([converted, immutable], 1)

    def create_unchanged_branch(self) -> ConversionBranch:
        """The feature branch of a recipe that converts no feature."""
        return ConversionBranch("features", None, [], self.assemble_features)

    def get_upstream_width(self, converter: ColumnConverter | None) -> int:
        """The width of `assemble_features`."""
        return (converter.output_width if converter else 0) + self.immutable_encoding.width

    def build_network(
        self,
        role: str,
        widths: tuple[int, int],
        apply_default_body: Callable[[keras.KerasTensor], keras.KerasTensor],
        rng: np.random.Generator | None,
    ) -> keras.Model:
        """The user's network for `role`, or the default body, under a dense head.

        `widths` are those of the input and the output. If `rng` is None, the head starts at zero.
        """
        inputs, network = keras.Input(widths[:1]), self.networks.get(role)
        hidden = apply_default_body(inputs) if network is None else network.apply_copy(inputs)
        name = role if role == "upstream" else "network"
        return keras.Model(inputs, build_dense(widths[1], rng)(hidden), name=name)
