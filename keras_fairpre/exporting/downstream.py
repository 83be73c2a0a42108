"""A user's downstream model, and how a converter's outputs become its inputs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf

from keras_fairpre.errors import InputError, format_values
from keras_fairpre.exporting.lookups import use_constant_tables
from keras_fairpre.exporting.onnx_graph import OnnxBuilder, describe_tensor
from keras_fairpre.exporting.saved_model import Columns
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.runtime.raw_columns import MISSING_INTEGER

type Specs = Mapping[str, tf.TensorSpec]

_SCORE = "score"


class Downstream:
    """A model that reads converted columns.

    Args:
        inputs: What it takes, by name.
        columns: What the converter gives, by column name.
        feature_names: The columns of a single input that is a matrix.
    """

    def __init__(self, inputs: Specs, columns: Specs, feature_names: Sequence[str] | None) -> None:
        self.inputs, self.columns = inputs, columns
        self._sources = _match_inputs(inputs, list(columns), feature_names)

    def assemble_inputs(self, *columns: tf.Tensor) -> list[tf.Tensor]:
        """The model's inputs, from the converted `columns`, both in their specs' order."""
        by_name, inputs = dict(zip(self.columns, columns, strict=True)), []
        for name, spec in self.inputs.items():
            parts = [_cast_column(by_name[n], n, spec.dtype) for n in self._sources[name]]
            needs_axis = len(parts) > 1 or (spec.shape.rank or 0) > parts[0].shape.rank
            inputs.append(tf.stack(parts, 1) if needs_axis else parts[0])
        return inputs

    def compute_scores(self, columns: Sequence[tf.Tensor]) -> Columns:
        """The model's outputs for the converted `columns`, by name."""
        raise NotImplementedError

    def add_to_onnx(
        self, builder: OnnxBuilder, columns: Sequence[str]
    ) -> list[onnx.ValueInfoProto]:
        """Add the model after the tensors `columns`, and return its outputs."""
        raise NotImplementedError


class KerasDownstream(Downstream):
    """A Keras model. One without declared inputs gets a dict of all converted columns."""

    def __init__(
        self, model: keras.Model, columns: Specs, feature_names: Sequence[str] | None
    ) -> None:
        if not model.built:
            raise InputError(f"`downstream_model` must be trained. Received: {model!r}")
        declared = getattr(getattr(model, "_functional", model), "input", None)
        self.model, self._structure = model, dict(columns) if declared is None else declared
        tensors = self._structure
        if not isinstance(tensors, Mapping):
            tensors = {tensor.name: tensor for tensor in keras.tree.flatten(tensors)}
        inputs = {name: tf.TensorSpec(t.shape, t.dtype) for name, t in tensors.items()}
        super().__init__(inputs, columns, feature_names)

    def compute_scores(self, columns: Sequence[tf.Tensor]) -> Columns:
        tensors = self.assemble_inputs(*columns)
        if isinstance(self._structure, Mapping):
            inputs = dict(zip(self.inputs, tensors, strict=True))
        else:
            inputs = keras.tree.pack_sequence_as(self._structure, tensors)
        outputs = self.model(inputs, training=False)
        if isinstance(outputs, list | tuple):
            return {f"{_SCORE}_{index}": output for index, output in enumerate(outputs)}
        return dict(outputs) if isinstance(outputs, Mapping) else {_SCORE: outputs}

    def add_to_onnx(
        self, builder: OnnxBuilder, columns: Sequence[str]
    ) -> list[onnx.ValueInfoProto]:
        scores: Columns = {}

        def compute_outputs(*tensors: tf.Tensor) -> list[tf.Tensor]:
            scores.update(self.compute_scores(tensors))
            return list(scores.values())

        with use_constant_tables(self.model):
            outputs = builder.add_function(compute_outputs, list(self.columns.values()), columns)
        for name, output in zip(scores, outputs, strict=True):
            builder.add_node("Identity", output, name=name)
        return [describe_tensor(n, t.dtype.name, t.shape[1:]) for n, t in scores.items()]


class OnnxDownstream(Downstream):
    """An ONNX model, such as one from skl2onnx or onnxmltools."""

    def __init__(
        self, model: onnx.ModelProto, columns: Specs, feature_names: Sequence[str] | None
    ) -> None:
        self.model, constants = model, {tensor.name for tensor in model.graph.initializer}
        inputs = {i.name: _to_spec(i) for i in model.graph.input if i.name not in constants}
        super().__init__(inputs, columns, feature_names)

    def compute_scores(self, columns: Sequence[tf.Tensor]) -> Columns:
        arrays = (
            np.char.decode(t.numpy().astype(bytes)).astype(object)
            if t.dtype == tf.string
            else t.numpy()
            for t in self.assemble_inputs(*columns)
        )
        return run_onnx(self.model.SerializeToString(), dict(zip(self.inputs, arrays, strict=True)))

    def add_to_onnx(
        self, builder: OnnxBuilder, columns: Sequence[str]
    ) -> list[onnx.ValueInfoProto]:
        inputs = builder.add_function(self.assemble_inputs, list(self.columns.values()), columns)
        outputs = builder.add_model(self.model, dict(zip(self.inputs, inputs, strict=True)))
        for info, output in zip(self.model.graph.output, outputs, strict=True):
            builder.add_node("Identity", output, name=info.name)
        return list(self.model.graph.output)


def load_downstream(
    model: object, columns: Specs, feature_names: Sequence[str] | None
) -> Downstream:
    """Wrap a Keras model or an ONNX model, or the file of either."""
    if isinstance(model, str | Path):
        with _translate_load_error(path := Path(model)):
            model = keras.saving.load_model(path) if path.suffix == ".keras" else onnx.load(path)
    if isinstance(model, keras.Model):
        return KerasDownstream(model, columns, feature_names)
    if isinstance(model, onnx.ModelProto):
        return OnnxDownstream(model, columns, feature_names)
    raise InputError(
        "`downstream_model` must be a Keras model or an ONNX model, or the path of one; convert an "
        f"estimator with skl2onnx or onnxmltools. Received: {type(model).__name__}"
    )


@contextmanager
def _translate_load_error(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # protobuf, Keras and the file system each have their own
        raise InputError(f"Can't open {str(path)!r} as a .keras or an ONNX file.") from error


def _to_spec(info: onnx.ValueInfoProto) -> tf.TensorSpec:
    tensor = info.type.tensor_type
    dtype = tf.as_dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return tf.TensorSpec([dimension.dim_value or None for dimension in tensor.shape.dim], dtype)


def _match_inputs(
    inputs: Specs, columns: list[str], feature_names: Sequence[str] | None
) -> dict[str, list[str]]:
    """The columns of each input. Its name may have underscores for what Keras or skl2onnx refuses."""
    (first, spec), *others = inputs.items()
    if feature_names is not None:
        if others or spec.shape[1:].as_list() not in ([None], [len(feature_names)]):
            raise InputError(
                "`feature_names` needs a `downstream_model` with one input, of shape "
                f"[rows, {len(feature_names)}]. Received: inputs={format_values(inputs)}, shape={spec.shape}"
            )
        sources = {first: list(feature_names)}
    elif not others and len(columns) == 1:
        sources = {first: columns}
    else:
        aliases = list(map(_simplify_name, columns))
        known = {a: name for a, name in zip(aliases, columns, strict=True) if aliases.count(a) == 1}
        sources = {n: [n if n in columns else known.get(_simplify_name(n), n)] for n in inputs}
    if unknown := [name for names in sources.values() for name in names if name not in columns]:
        raise InputError(
            f"`downstream_model` reads {format_values(unknown)}, and the converter gives "
            f"{format_values(columns)}; name its inputs after those, or list the columns of a "
            "matrix in `feature_names`."
        )
    return sources


def _simplify_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _cast_column(values: tf.Tensor, name: str, dtype: tf.DType) -> tf.Tensor:
    if (values.dtype == tf.string) != (dtype == tf.string):
        raise InputError(
            f"The converter gives {name!r} as {values.dtype.name}, and `downstream_model` reads it as "
            f"{dtype.name}; encode categories inside that model."
        )
    if not dtype.is_floating or values.dtype.is_floating:
        return values if values.dtype == dtype else tf.cast(values, dtype)
    if values.dtype == tf.uint8:  # pixels, which a network reads from 0 to 1
        return tf.cast(values, dtype) / 255
    return tf.where(values == MISSING_INTEGER, tf.constant(np.nan, dtype), tf.cast(values, dtype))
