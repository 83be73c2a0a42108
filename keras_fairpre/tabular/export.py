"""A table's converter as ONNX and as a SavedModel."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from onnx import TensorProto

from keras_fairpre.errors import create_export_error
from keras_fairpre.exporting import saved_model
from keras_fairpre.exporting.columns import read_onnx_column
from keras_fairpre.exporting.exporter import WARM_UP_ROWS, BaseExporter
from keras_fairpre.exporting.onnx_graph import Graph, OnnxBuilder
from keras_fairpre.layers.blocks import map_blocks
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.runtime.raw_columns import get_raw_dtype
from keras_fairpre.schema import WORD_MASK, CategoryColumn, Column, Schema
from keras_fairpre.settings import WEIGHT_COLUMN
from keras_fairpre.tabular.signature import ExportSignature, get_output_name
from keras_fairpre.tabular.tensor_conversion import serve_columns

_MAX_MISMATCH = 1e-4  # runtimes differ in a sum's last digit, which may change a rare draw


class TableExporter(BaseExporter):
    """Exports the inference `graphs`, by branch name. A branch without one returns its inputs."""

    def __init__(
        self, schema: Schema, metadata: Mapping[str, object], graphs: Mapping[str, Graph]
    ) -> None:
        self.schema, self.metadata, self.graphs = schema, metadata, graphs
        self.branch_names = sorted(graphs)
        self.signature = ExportSignature(schema, schema.exported_branch)

    def build_onnx(self, branch_name: str) -> bytes:
        signature, graph = ExportSignature(self.schema, branch_name), self.graphs.get(branch_name)
        model = build_onnx_model(graph, signature, self._format_metadata(signature))
        inputs = signature.generate_probe_rows()
        self._verify_outputs(signature, inputs, run_onnx(model, signature.build_feed(inputs)))
        return model

    def write_saved_model(self, path: Path) -> None:
        signature = self.signature
        example = signature.build_feed(signature.generate_probe_rows(WARM_UP_ROWS))
        saved_model.write_saved_model(self.serve, example, self._format_metadata(signature), path)
        inputs = signature.generate_probe_rows()
        outputs = saved_model.run_saved_model(path, signature.build_feed(inputs))
        self._verify_outputs(signature, inputs, outputs)

    def serve(self, inputs: saved_model.Columns) -> saved_model.Columns:
        return serve_columns(self.graphs.get(self.signature.branch_name), self.signature, inputs)

    def build_ordinary_feed(self) -> dict[str, np.ndarray]:
        return self.signature.build_feed(self.signature.generate_probe_rows(is_ordinary=True))

    def get_metadata(self) -> dict[str, object]:
        return self._describe_branch(self.signature)

    def _format_metadata(self, signature: ExportSignature) -> str:
        return json.dumps(self._describe_branch(signature), allow_nan=False)

    def _describe_branch(self, signature: ExportSignature) -> dict[str, object]:
        return {**self.metadata, "inputs": signature.inputs, "outputs": signature.outputs}

    def _verify_outputs(
        self, signature: ExportSignature, inputs: np.ndarray, outputs: dict[str, np.ndarray]
    ) -> None:
        graph = self.graphs.get(signature.branch_name)
        kept = np.full((len(inputs), 1), 1 if signature.gives_weights else np.nan)
        moves = graph(tf.constant(inputs)).numpy() if graph else kept
        if (share := signature.compute_mismatch(inputs, moves, outputs)) > _MAX_MISMATCH:
            raise create_export_error(f"in {share:.2%} of cells")


def build_onnx_model(graph: Graph | None, signature: ExportSignature, metadata: str) -> bytes:
    """`graph`, between nodes that read and write raw columns."""
    builder, outputs = OnnxBuilder(), {}
    if graph is not None:
        values = [read_onnx_column(builder, c, signature.schema) for c in signature.input_columns]
        keys = [
            builder.add_node("BitwiseAnd", name, np.array(WORD_MASK))
            for name in signature.key_names
        ]
        keys = keys or [
            builder.add_node("ConstantOfShape", builder.add_node("Shape", values[0]))
        ]  # zeros
        values.append(builder.add_node("Cast", keys[0], to=TensorProto.DOUBLE))
        core = partial(map_blocks, graph)
        moves = builder.add_core(core, values, 2 * (len(signature.mutable_columns) or 1))
        if signature.gives_weights:
            builder.add_node("Gather", moves, np.array(0), axis=1, name=WEIGHT_COLUMN)
        for index, column in enumerate(signature.mutable_columns):
            column_moves = builder.add_node("Gather", moves, np.array(index), axis=1)
            outputs[column.name] = _apply_onnx_moves(builder, column, column_moves)
    elif signature.gives_weights:
        shape = builder.add_node("Shape", signature.input_columns[0].name)
        builder.add_node("Expand", np.array(1.0), shape, name=WEIGHT_COLUMN)
    for column in signature.output_columns:
        builder.add_node(
            "Identity", outputs.get(column.name, column.name), name=get_output_name(column)
        )
    return builder.serialize_model(signature.inputs, signature.outputs, metadata)


def _apply_onnx_moves(builder: OnnxBuilder, column: Column, moves: str) -> str:
    is_kept = builder.add_node("IsNaN", moves)
    if get_raw_dtype(column) != "float64":
        moves = builder.add_node("Where", is_kept, np.array(0.0), moves)
        moves = builder.add_node("Cast", moves, to=TensorProto.INT64)
    if isinstance(column, CategoryColumn):
        moves = builder.add_node("Gather", np.array(["", *column.labels], object), moves)
    return builder.add_node("Where", is_kept, column.name, moves)
