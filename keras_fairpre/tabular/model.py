"""The converter for tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_fairpre.errors import InputError
from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.evaluation.downstream_models import Trainer
from keras_fairpre.evaluation.reference_distribution import BatchCheck, ReferenceDistribution
from keras_fairpre.layers.precision import use_float32
from keras_fairpre.runtime.conversion import Conversion, ConversionCounts
from keras_fairpre.runtime.decisions import DecisionModel
from keras_fairpre.schema import (
    EncodedTable,
    PreparedTable,
    encode_table,
    is_arrow_table,
    normalize_column_names,
    prepare_table,
)
from keras_fairpre.settings import SWEEPABLE_SETTINGS, Settings
from keras_fairpre.tabular.fitting import TableFit
from keras_fairpre.tabular.inference_graph import (
    Graph,
    build_inference_graph,
    create_tensorflow_engine,
)
from keras_fairpre.tabular.inputs import (
    WEIGHT_KEY,
    TableInput,
    attach_weights,
    detach_weights,
    iterate_frames,
    load_table,
    to_frame,
)
from keras_fairpre.tabular.paper_recipe import create_paper_recipe
from keras_fairpre.tabular.quantile_shift import QuantileShift
from keras_fairpre.tabular.recipes import TableRecipe, create_feature_recipe, create_label_recipe
from keras_fairpre.tabular.relation_guard import RelationGuard
from keras_fairpre.tabular.spec import TableConstants, TableSpec
from keras_fairpre.tabular.tensor_conversion import TensorConversion
from keras_fairpre.tabular.warm_start import WarmStartState
from keras_fairpre.training import batches
from keras_fairpre.training.converter import Converter, Exporter

_VALIDATION_BATCH_SIZE = 4096
_OUTPUT_SETTINGS = "seed preset drop only_up only_down max_step never_between max_row_changes"


class _FrozenState(NamedTuple):
    """The converter as it was at an inference `checksum`."""

    checksum: str
    conversion: Conversion
    tensor_conversion: TensorConversion


@dataclass
class _TableState:
    """State that Keras must not track or serialise."""

    reference: ReferenceDistribution | None = None
    frozen: _FrozenState | None = None


@keras.saving.register_keras_serializable("keras_fairpre")
class TabularConverter(Converter[TableInput | PreparedTable]):
    """Learns to convert a table so that models trained on the result treat groups alike.

        model = TabularConverter(target="income", sensitive=["sex"], max_gap=0.05)
        model.fit(train)  # a DataFrame, a dict of columns, a matrix or a tf.data.Dataset
        converted = model.convert(new_rows)

    Args:
        downstream_model: The model that the goals are for: an estimator or pipeline in
            scikit-learn's interface, or a function of (X, y) that trains one. None is gradient
            boosting. Only its description is stored.
        networks: Your own Keras models for the roles "converter", "label", "upstream" and
            "critic". Each maps [rows, inputs] to [rows, any width]; a dense head is added. For
            a functional model, give a function that makes it from the number of inputs.
        name: The Keras model's name.
        **settings: `target`, `sensitive`, `max_gap` and the rest of `keras_fairpre.Settings`.

    Attributes:
        check: What the downstream model trained afresh did on held-out rows, with the verdict.
        counts: What the last `convert` changed, and the unfamiliar cells that it met.
        trade_off: In the modes that never read the group, the estimated cost of the goals, as text.
        uses_cross_fitting: Whether a small table's check may fit further converters.
    """

    kind = "table"
    settings_class, constants_class, spec_class = Settings, TableConstants, TableSpec
    network_roles = ("converter", "label", "upstream", "critic")
    spec: TableSpec
    recipe: TableRecipe

    def __init__(self, *, downstream_model: Trainer | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.downstream_model = downstream_model
        self._next_settings, self._table_state = self.settings, _TableState()
        self.counts = ConversionCounts()
        self.uses_cross_fitting = True

    @property
    def reference(self) -> ReferenceDistribution | None:
        """How the check's rows were distributed, before and after conversion."""
        return self._table_state.reference

    @reference.setter
    def reference(self, reference: ReferenceDistribution | None) -> None:
        self._table_state.reference = reference

    def get_shift(self) -> QuantileShift | None:
        """What moves whole columns, before any cell is replaced."""
        converter = self.components.features.converter
        return converter and converter.shift

    def shift_rows(self, rows: EncodedTable) -> EncodedTable:
        """`rows` as the networks read them."""
        return shift.convert_rows(rows) if (shift := self.get_shift()) else rows

    def adjust(self, **changes: float | Mapping[str, float]) -> None:
        """Change the goal or a budget for the next fit, which on the same table needs no recompiling.

        Args:
            **changes: `max_gap`, `max_feature_change` or `max_label_change`.
        """
        if unknown := sorted(set(changes) - set(SWEEPABLE_SETTINGS)):
            raise InputError(f"adjust() takes {', '.join(SWEEPABLE_SETTINGS)}. Received: {unknown}")
        self._next_settings = Settings.from_values(**self._next_settings.to_dict() | changes)

    def call(
        self, columns: Mapping[str, tf.Tensor], training: bool = False
    ) -> dict[str, tf.Tensor]:
        """`convert` with labels kept, for a dict of tensors."""
        return self._get_tensor_conversion().convert(columns)

    def convert(self, x: TableInput, *, labels: str | None = None) -> pd.DataFrame:
        """Convert rows.

        Args:
            x: A table with the columns of the fit; the target is optional.
            labels: "convert" for training rows, or "keep". It is required if labels may change or
                get weights, and `x` holds the target. With `reweight`, "convert" adds the column
                `sample_weight`, and "resample" repeats or omits each row in its place.

        Returns:
            The same rows, index, columns and dtypes, less the sensitive and dropped columns. A
            polars or pyarrow table comes back as such. A `tf.data.Dataset` is converted lazily.
        """
        if isinstance(x, tf.data.Dataset):
            return self._get_tensor_conversion().convert_dataset(x, labels)
        self.counts = ConversionCounts()
        return self.conversion().convert(_keep_frame(x), labels, self.counts)

    def predict(
        self, x: TableInput, batch_size: int | None = None, verbose: int | str = 0
    ) -> pd.DataFrame:
        """`convert`, with any labels kept."""
        if isinstance(x, tf.data.Dataset):
            x = pd.concat(iterate_frames(x, self.settings.target), ignore_index=True)
            x = x.drop(columns=WEIGHT_KEY, errors="ignore")
        return self.convert(x, labels="keep")

    def explain(
        self,
        x: TableInput,
        *,
        labels: str | None = None,
        downstream_model: DecisionModel | None = None,
    ) -> pd.DataFrame:
        """List the cells that `convert` changes. With it, anyone can undo the conversion.

        Args:
            x, labels: As in `convert`.
            downstream_model: An estimator fitted on converted rows, or a function from rows to
                decisions.

        Returns:
            One row for each change: `row` (the index), any `id`, `column`, `from`, `to`, `chance`.
            With a model, also its `decision`, its `true_value_decision`, and `edit_decided`.
        """
        return self.conversion().explain(_keep_frame(x), labels, downstream_model)

    def check_batch(self, batch: TableInput) -> BatchCheck:
        """Test whether rows come from this converter.

        Args:
            batch: A fair sample of rows. Only the features are read.

        Returns:
            The `result`: "converted", "raw", "drifted or another converter" or "too few rows".
        """
        self.require_check()
        assert self.reference is not None
        return self.reference.check(self.schema, _keep_frame(batch))

    def conversion(self) -> Conversion:
        """The checked converter, without its training state."""
        self.require_check()
        return self.freeze_conversion()

    def freeze_conversion(self) -> Conversion:
        """The converter as it is now, checked or not."""
        return self._freeze().conversion

    def _get_tensor_conversion(self) -> TensorConversion:
        with tf.init_scope():  # the weights are read while a user's function is traced
            self.require_check()
            return self._freeze().tensor_conversion

    @use_float32()
    def _freeze(self) -> _FrozenState:
        state, checksum = self._table_state, self.compute_inference_checksum()
        if state.frozen is None or state.frozen.checksum != checksum:
            graphs, settings, schema = self.build_graphs(), self.settings, self.schema
            engines = {name: create_tensorflow_engine(graph) for name, graph in graphs.items()}
            state.frozen = _FrozenState(
                checksum,
                Conversion(settings, schema, **engines),
                TensorConversion(settings, schema, graphs),
            )
        return state.frozen

    def build_graphs(self) -> dict[str, Graph]:
        """The inference graph of each branch that changes anything: "features", "labels"."""
        converters = {} if self.is_identity else self.components.converters
        guards = {"features": RelationGuard(self.schema, self.settings, self.spec.input_encoding)}
        return {
            n: build_inference_graph(c, self.spec, guards.get(n)) for n, c in converters.items()
        }

    def enforce_limits(self, inputs: np.ndarray) -> None:
        """Thin the moves until the owner's limits hold on a matrix of canonical values."""
        limits = {
            "features": self.spec.get_change_limits(1.0),
            "labels": [self.settings.max_label_change],
        }
        for name, converter in self.components.converters.items():
            converter.enforce_limits(inputs, limits[name])

    def create_recipe(self) -> TableRecipe:
        if self.settings.preset == "paper":
            return create_paper_recipe(self.spec)
        return (create_feature_recipe if self.spec.schema.mutable_names else create_label_recipe)(
            self.spec
        )

    def create_exporter(self) -> Exporter:
        from keras_fairpre.tabular.export import TableExporter  # noqa: PLC0415  (slow to import)

        return TableExporter(self.schema, self.get_metadata(), self.build_graphs())

    def get_output_settings(self) -> dict[str, object]:
        values, settings = self.settings.to_dict(), self.settings
        return {name: values[name] for name in _OUTPUT_SETTINGS.split()} | {
            "frozen": [settings.get_change_limit(c.name) == 0 for c in self.spec.schema.features],
            "groups": [
                [name, share == 0] for name, share in (settings.max_group_change or {}).items()
            ],
        }

    def get_metadata(self) -> dict[str, Any]:
        return super().get_metadata() | {"profile": self.reference and self.reference.to_dict()}

    def build_from_config(self, config: dict[str, Any]) -> None:
        super().build_from_config(config)
        stored = config["profile"]
        self._table_state = _TableState(stored and ReferenceDistribution.from_dict(stored))

    def _attach_weights(
        self, x: TableInput, y: ArrayLike | None, weights: ArrayLike | None
    ) -> tuple[TableInput, ArrayLike | None]:
        if weights is None:
            return x, y
        if isinstance(x, tf.data.Dataset):
            raise InputError(
                "With a tf.data.Dataset, `sample_weight` must be its elements' third part."
            )
        frame = to_frame(x, y, self.settings.target)
        return attach_weights(
            frame, weights if isinstance(x, pd.DataFrame) else np.asarray(weights)
        ), None

    def _prepare_fit(
        self,
        x: TableInput | PreparedTable,
        y: ArrayLike | None,
        validation_share: float,
        is_resuming: bool,
        start_from: object,
    ) -> tuple[TableFit, pd.DataFrame | None]:
        settings = self.settings if is_resuming else self._next_settings
        warm_start = None if start_from is None else WarmStartState(start_from, settings)
        prepared, validation_rows, notes = x, None, []
        if not isinstance(prepared, PreparedTable):  # the command line prepares the table itself
            table, total = load_table(prepared, y, settings.target, settings.seed)
            table = normalize_column_names(table, settings.get_column_names())
            end = int(len(table) * (1 - validation_share))
            train, weights = detach_weights(table[:end], settings.weight_column)
            validation_rows, schema = table[end:], self.schema if is_resuming else None
            if warm_start:
                prepared = warm_start.prepare_table(train, settings, weights)
            else:
                prepared = prepare_table(train, settings, schema, weights)
            if total > len(table):
                notes.append(f"The fit used {len(table):,} of {total:,} rows.")
        evaluator = DownstreamEvaluator(prepared, settings, self.downstream_model)
        evaluator.notes += notes
        if warm_start:
            warm_start.inspect_split(evaluator)
        if not is_resuming:
            self._build_for_fit(
                evaluator, warm_start.spec.constants if warm_start else TableConstants()
            )
            if warm_start:
                warm_start.restore_weights(self)
        self._table_state = _TableState()
        # A refit that stopped converting would break the earlier release's models.
        must_convert = warm_start is not None and not warm_start.is_identity
        self.is_identity = settings.has_goal and not must_convert and evaluator.is_already_fair()
        if self.is_identity:
            evaluator.notes.append("The training rows meet the goals, so nothing is changed.")
        earlier = warm_start.conversion if warm_start else None
        return TableFit(self, evaluator, earlier), validation_rows

    def _build_for_fit(self, evaluator: DownstreamEvaluator, constants: TableConstants) -> None:
        counts, settings = evaluator.subgroup_counts, evaluator.settings
        reuse_graph = (
            bool(self._components)
            and (self.spec.schema, self.spec.constants) == (evaluator.schema, constants)
            and np.array_equal(self.spec.subgroup_counts, counts)
            and bool(self.settings.max_label_change) == bool(settings.max_label_change)
        )
        self.settings = settings
        self.build_from_spec(evaluator.schema, counts, constants, reuse_graph)

    def _build_validation_dataset(self, x: TableInput, y: ArrayLike | None) -> tf.data.Dataset:
        settings = self.settings
        table = load_table(x, y, settings.target, settings.seed)[0]
        table = self.schema.align_column_names(table, sorted(settings.get_column_names()))
        name = next((n for n in (WEIGHT_KEY, settings.weight_column) if n in table), None)
        rows = self.shift_rows(encode_table(self.schema, table).read_weights(table, name))
        return batches.build_validation_dataset(
            rows, settings.get_criterion(), _VALIDATION_BATCH_SIZE
        )


def _keep_frame(x: TableInput) -> pd.DataFrame:
    """A table keeps its library, and its own column labels, which need not be text."""
    return x if isinstance(x, pd.DataFrame) or is_arrow_table(x) else to_frame(x)
