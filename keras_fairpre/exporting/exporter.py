"""What the exporters of tables and of images share: a converter and a downstream model as one export."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import tensorflow as tf

from keras_fairpre.errors import InputError, create_export_error
from keras_fairpre.exporting import saved_model
from keras_fairpre.exporting.downstream import Downstream, KerasDownstream, load_downstream
from keras_fairpre.exporting.lookups import use_constant_tables
from keras_fairpre.exporting.onnx_graph import OnnxBuilder
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.runtime.raw_columns import OUTPUT_PREFIX

WARM_UP_ROWS = 8
_MIN_MATCHING_SHARE = 0.999  # rounding may move a row across a split or a boundary
_TOLERANCE = 1e-4  # of a score in float32, absolute and relative


class BaseExporter:
    """Writes a converter's exports. Each is loaded again and compared with the converter.

    Attributes:
        branch_names: The branches that have an inference graph.
    """

    branch_names: list[str]

    def build_onnx(self, branch_name: str) -> bytes:
        """One branch as an ONNX file."""
        raise NotImplementedError

    def serve(self, inputs: saved_model.Columns) -> saved_model.Columns:
        """The exported branch, from its inputs to its outputs."""
        raise NotImplementedError

    def build_ordinary_feed(self) -> dict[str, np.ndarray]:
        """Synthetic inputs without a missing or unknown value, which a downstream model may refuse."""
        raise NotImplementedError

    def get_metadata(self) -> dict[str, object]:
        """What the exported branch says about itself."""
        raise NotImplementedError

    def write_pipeline(
        self, path: Path, format: str, model: object, feature_names: Sequence[str] | None
    ) -> None:
        """Write the converter, followed by `model`. The arguments are those of `export`."""
        feed = self.build_ordinary_feed()
        converted = self.serve({name: tf.constant(values) for name, values in feed.items()})
        if not all(name.startswith(OUTPUT_PREFIX) for name in converted):
            raise InputError(
                "A converter of weights changes nothing at decision time; export `downstream_model` alone."
            )
        columns = {
            name.removeprefix(OUTPUT_PREFIX): tf.TensorSpec([None, *t.shape[1:]], t.dtype)
            for name, t in converted.items()
        }
        downstream = load_downstream(model, columns, feature_names)
        expected = downstream.compute_scores(list(converted.values()))
        if taken := sorted(set(expected) & {*feed, *converted}):
            raise InputError(
                f"An output of `downstream_model` and a column are both named {taken[0]!r}; rename one."
            )
        dtypes = {name: tf.as_dtype(np.asarray(v).dtype).name for name, v in expected.items()}
        metadata = json.dumps(self.get_metadata() | {"outputs": dtypes}, allow_nan=False)
        if format == "onnx":
            path.write_bytes(self._append_to_onnx(downstream, list(converted), metadata))
            outputs = run_onnx(path.read_bytes(), feed)
        else:
            self._write_saved_pipeline(downstream, feed, metadata, path)
            outputs = saved_model.run_saved_model(path, feed)
        for name, values in expected.items():
            if (share := _compute_matching_share(outputs[name], values)) < _MIN_MATCHING_SHARE:
                raise create_export_error(f"in {1 - share:.2%} of its output {name!r}")

    def _append_to_onnx(self, downstream: Downstream, columns: list[str], metadata: str) -> bytes:
        converter, builder = onnx.load_from_string(self.build_onnx("features")), OnnxBuilder()
        builder.nodes += converter.graph.node
        builder.constants += converter.graph.initializer
        outputs = downstream.add_to_onnx(builder, columns)
        return builder.serialize_graph(converter.graph.input, outputs, metadata)

    def _write_saved_pipeline(
        self, downstream: Downstream, feed: dict[str, np.ndarray], metadata: str, path: Path
    ) -> None:
        if not isinstance(downstream, KerasDownstream):
            raise InputError("With an ONNX `downstream_model`, `format` must be 'onnx'.")
        with use_constant_tables(downstream.model):
            saved_model.write_saved_model(
                lambda inputs: downstream.compute_scores(list(self.serve(inputs).values())),
                {name: values[:WARM_UP_ROWS] for name, values in feed.items()},
                metadata,
                path,
            )


def _compute_matching_share(actual: object, expected: object) -> float:
    """A list holds a dict of class probabilities for each row."""
    actual, expected = (
        np.asarray(pd.DataFrame(v) if isinstance(v, list) else v) for v in (actual, expected)
    )
    if actual.dtype.kind in "Obiu":
        return float(np.mean(actual == expected))
    tolerance = max(_TOLERANCE, 8 * float(np.finfo(actual.dtype).eps))
    return float(np.isclose(actual, expected, tolerance, tolerance, equal_nan=True).mean())
