"""What the converters of tables and of images share: `fit`, `evaluate` and the exports."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import keras
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_fairpre.errors import FitError, GoalMissedWarning, InputError
from keras_fairpre.io.output import StrPath, stage_output
from keras_fairpre.layers.precision import use_float32
from keras_fairpre.runtime.raw_columns import require_format
from keras_fairpre.serialization.check_result import MISSED
from keras_fairpre.serialization.model_directory import (
    GRAPH_FILES,
    KERAS_FILE,
    ModelDirectory,
    write_index,
)
from keras_fairpre.training.converter_layer import ConverterLayer
from keras_fairpre.training.fitting import Fit, Schedule
from keras_fairpre.training.stored_model import StoredModel


class Exporter(Protocol):
    """Writes a converter's exports. Each is loaded again and compared with the converter."""

    branch_names: list[str]  # the branches that have an inference graph

    def build_onnx(self, branch_name: str) -> bytes:
        """One branch as an ONNX file."""

    def write_saved_model(self, path: Path) -> None:
        """Write the feature converter as a SavedModel."""

    def write_pipeline(
        self, path: Path, format: str, model: object, feature_names: Sequence[str] | None
    ) -> None:
        """Write the feature converter, followed by `model`."""


class Converter[Input](StoredModel):
    """A fit prepares, trains and checks. A subclass supplies what depends on the kind of data."""

    trade_off = ""  # what the goals are estimated to cost, once a fit is prepared

    @tf.autograph.experimental.do_not_convert
    def __call__(self, columns: Mapping[str, Any], training: bool = False) -> dict[str, Any]:
        """Convert a dict of raw tensors, eagerly, in a graph, or as a layer of a functional model.

        Args:
            columns: Each column by name, of shape [], [rows] or [rows, 1]. Images add their axes.
            training: Whether a downstream model trains on them. Only a contract for images cares.

        Returns:
            The same names, shapes and dtypes, less the sensitive and dropped columns.
        """
        if any(map(keras.backend.is_keras_tensor, keras.tree.flatten(columns))):
            with tf.init_scope():
                self.require_check()
            return dict(ConverterLayer(self)(columns))
        return self.call(columns, training)

    @use_float32()
    def fit(
        self,
        x: Input,
        y: ArrayLike | None = None,
        *,
        batch_size: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        initial_epoch: int = 0,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_data: Input | tuple[Input, ArrayLike] | None = None,
        validation_split: float = 0.0,
        validation_steps: int | None = None,
        validation_freq: int = 1,
        shuffle: bool = True,
        sample_weight: ArrayLike | None = None,
        class_weight: None = None,
        verbose: int | str = "auto",
        start_from: StrPath | ModelDirectory | Converter | None = None,
    ) -> keras.callbacks.History:
        """Prepare the data, train, and check the result on held-out rows.

        Args:
            x: The training data, with the sensitive columns.
            y: The labels, of shape [rows], unless `x` holds the target.
            batch_size: None uses the recipe's.
            epochs: Shortens or extends the run. The learning rate follows the setting `steps`.
            steps_per_epoch: None uses the recipe's.
            initial_epoch: Above 0, resumes the earlier fit. Otherwise each call starts afresh.
            callbacks, verbose: As in Keras.
            validation_data, validation_split, validation_steps, validation_freq: As in Keras.
            shuffle: Has no effect, since every batch is a seeded random draw.
            sample_weight: For tables: sampling weights of shape [rows], in place of `weight_column`.
            class_weight: Not supported.
            start_from: For tables: a converter, or its model directory, to stay close to.

        Returns:
            The history of the upstream model's metrics. The verdict is in `check`.
        """
        if class_weight is not None:
            raise InputError(
                "`class_weight` must be None; set it on the `downstream_model` instead."
            )
        if not 0 <= validation_split < 1:
            raise InputError(
                f"`validation_split` must be at least 0 and below 1. Received: {validation_split=}"
            )
        is_resuming = initial_epoch > 0 and bool(self._components)
        share = validation_split if validation_data is None else 0.0
        x, y = self._attach_weights(x, y, sample_weight)
        fit, last_rows = self._prepare_fit(x, y, share, is_resuming, start_from)
        self.trade_off = fit.trade_off
        if (validation_data := last_rows if share else validation_data) is not None:
            validation_data = self._build_validation_dataset(*split_pair(validation_data))
        self.record_check(None)
        if verbose and (lines := [*self.schema.describe_rules(), *filter(None, [self.trade_off])]):
            print(*lines, sep="\n", file=sys.stderr)
        schedule = Schedule(batch_size, epochs, steps_per_epoch, initial_epoch)
        options = {"validation_data": validation_data, "validation_freq": validation_freq}
        options["validation_steps"] = validation_steps
        try:
            history = fit.train(schedule, callbacks or [], verbose=verbose, **options)
            self.record_check(check := fit.run_check(schedule))
        except FitError:
            self._components.clear()
            raise
        if verbose:
            print(check, file=sys.stderr)
        if check.verdict == MISSED:
            warnings.warn(check.reason, GoalMissedWarning, stacklevel=3)  # past the decorator
        return history

    def evaluate(
        self, x: Input, y: ArrayLike | None = None, *, return_dict: bool = False, **kwargs: Any
    ) -> dict[str, float] | list[float]:
        """The upstream model's metrics on converted rows. Only `check` is about downstream models.

        Args:
            x, y: As in `fit`.
            return_dict: As in Keras.
            **kwargs: As in Keras.

        Returns:
            The values of `metrics_names`, as a list or by name.
        """
        if kwargs.get("_use_cached_eval_dataset"):  # Keras's own call, from `fit`
            return dict(super().evaluate(x, y, return_dict=True, **kwargs))
        x, y = self._attach_weights(x, y, kwargs.pop("sample_weight", None))
        logs = super().evaluate(self._build_validation_dataset(x, y), return_dict=True, **kwargs)
        return logs if return_dict else [logs[name] for name in self.metrics_names]

    def require_check(self) -> None:
        """Refuse weights on which no fit has enforced the owner's limits and run the check."""
        if self.check is None:
            steps, recipe = self.components.completed_steps, self.recipe
            epoch = max(1, steps // min(recipe.steps_per_epoch, recipe.step_count))
            raise InputError(
                "These weights are a checkpoint's, or were replaced after the fit, so the limits "
                "and the check don't cover them; call fit() on the training data with "
                f"initial_epoch={epoch} to finish training, and add epochs={epoch} to keep the "
                "weights and only check them."
            )

    def export(
        self,
        filepath: StrPath,
        format: str = "onnx",
        overwrite: bool = False,
        *,
        downstream_model: object = None,
        feature_names: Sequence[str] | None = None,
        verbose: bool | None = None,
    ) -> None:
        """Write the feature converter, or that of weights alone, for use without this package.

        Args:
            filepath: The file, or the SavedModel's directory.
            format: "onnx" or "tf_saved_model".
            overwrite: Whether to replace an earlier export.
            downstream_model: A model that was trained on converted rows, so that the export gives its
                scores: a Keras model, an ONNX model, or the path of one. Inputs are matched by name.
            feature_names: The columns of that model's input, in order, if it is one matrix.
            verbose: Whether to print where the export is.
        """
        require_format(format)
        self.require_check()
        if feature_names is not None and downstream_model is None:
            raise InputError("`feature_names` must be omitted without a `downstream_model`.")
        with stage_output(filepath, overwrite) as draft:
            exporter = self.create_exporter()
            if downstream_model is not None:
                exporter.write_pipeline(draft, format, downstream_model, feature_names)
            elif format == "onnx":
                draft.write_bytes(exporter.build_onnx(self.schema.exported_branch))
            else:
                exporter.write_saved_model(draft)
        if verbose:
            print(f"Wrote {filepath}, loaded it back and compared its results.", file=sys.stderr)

    def save_folder(self, path: StrPath, overwrite: bool = False) -> None:
        """Write a model directory, which `fairpre` and `keras_fairpre.load` run without TensorFlow.

        Args:
            path: The directory.
            overwrite: Whether to replace an earlier model there.
        """
        self.require_check()
        exporter = self.create_exporter()
        with stage_output(path, overwrite, obsolete=GRAPH_FILES.values()) as draft:
            draft.mkdir()
            self.save(draft / KERAS_FILE)
            for name in {"features", self.schema.exported_branch, *exporter.branch_names}:
                (draft / GRAPH_FILES[name]).write_bytes(exporter.build_onnx(name))
            write_index(draft, self.get_metadata() | {"converts": exporter.branch_names})

    def create_exporter(self) -> Exporter:
        """The exporter of the converter as it is now."""
        raise NotImplementedError

    def _attach_weights(
        self, x: Input, y: ArrayLike | None, weights: ArrayLike | None
    ) -> tuple[Input, ArrayLike | None]:
        """`x` and `y` in a form that holds `weights`."""
        if weights is not None:
            raise InputError("`sample_weight` applies only to tables; resample the rows instead.")
        return x, y

    def _prepare_fit(
        self,
        x: Input,
        y: ArrayLike | None,
        validation_share: float,
        is_resuming: bool,
        start_from: StrPath | ModelDirectory | Converter | None,
    ) -> tuple[Fit, Input]:
        """Build the components, unless resuming. Return the fit and the validation rows."""
        raise NotImplementedError

    def _build_validation_dataset(self, x: Input, y: ArrayLike | None) -> tf.data.Dataset:
        raise NotImplementedError


def split_pair[Input](data: Input | tuple[Input, ArrayLike]) -> tuple[Input, ArrayLike | None]:
    """`x` and `y`, from a pair or from `x` alone."""
    return data if isinstance(data, tuple) else (data, None)
