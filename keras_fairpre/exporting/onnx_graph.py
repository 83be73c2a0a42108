"""Build an ONNX file from single nodes and traced TensorFlow functions."""

import logging
from collections.abc import Callable, Mapping, Sequence
from unittest.mock import patch

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from onnx import TensorProto, helper, numpy_helper
from tf2onnx.optimizer import IdentityOptimizer

from keras_fairpre.exporting.op_handlers import ML_DOMAIN, OP_HANDLERS
from keras_fairpre.layers.blocks import Graph
from keras_fairpre.runtime.raw_columns import CORE_INPUT, CORE_OUTPUT, METADATA_KEY

OPSET, ML_OPSET = 18, 2


class OnnxBuilder:
    """Collects ONNX nodes and constants. Tensors are referred to by name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.value_infos: list[onnx.ValueInfoProto] = []
        self.opsets = {"": OPSET, ML_DOMAIN: ML_OPSET}

    def add_node(
        self, op: str, *inputs: str | np.ndarray, name: str = "", **attributes: object
    ) -> str:
        """Add a node of tensors and constants, and return its output's name."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        node = helper.make_node(op, names, [name or f"fairpre/{op}_{len(self.nodes)}"])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        node.domain = ML_DOMAIN if op == "LabelEncoder" else ""
        self.nodes.append(node)
        return str(node.output[0])

    def add_lookup(self, name: str, codes: dict[str, int], default: int) -> str:
        """Add a lookup of each string's code, as float64."""
        keys, values = list(codes) or [""], list(codes.values()) or [default]
        code = self.add_node(
            "LabelEncoder", name, keys_strings=keys, values_int64s=values, default_int64=default
        )
        return self.add_node("Cast", code, to=TensorProto.DOUBLE)

    def add_function(
        self,
        function: Callable[..., tf.Tensor | list[tf.Tensor]],
        specs: list[tf.TensorSpec],
        inputs: Sequence[str],
    ) -> list[str]:
        """Add a TensorFlow `function` of `inputs`, and return its outputs' names."""
        specs = [tf.TensorSpec(s.shape, s.dtype, f"input_{i}") for i, s in enumerate(specs)]
        traced = tf.function(function, input_signature=specs, autograph=False)
        logger = logging.getLogger("tf2onnx")
        level = logger.level
        logger.setLevel(logging.ERROR)  # it warns of each optimisation that float64 rules out
        try:
            model = tf2onnx.convert.from_function(
                traced,
                specs,
                opset=OPSET,
                extra_opset=[helper.make_opsetid(ML_DOMAIN, ML_OPSET)],
                custom_op_handlers=OP_HANDLERS,
            )[0]
        finally:
            logger.setLevel(level)
        for node in (node for node in model.graph.node if node.op_type == "Loop"):
            # Around a conditional, tf2onnx omits that the counter and the condition are scalars.
            for info in helper.get_node_attr_value(node, "body").input[:2]:
                info.type.tensor_type.shape.SetInParent()
        sources = {spec.name: name for spec, name in zip(specs, inputs, strict=True)}
        # tf2onnx makes an input of each captured tensor, such as a Normalization's mean.
        captured = {
            inner.name: outer for outer, inner in traced.get_concrete_function().graph.captures
        }
        for name in (info.name for info in model.graph.input if info.name in captured):
            sources[name] = self._add_constant(np.asarray(captured[name]))
        return self.add_model(model, sources)

    def add_model(self, model: onnx.ModelProto, inputs: Mapping[str, str]) -> list[str]:
        """Add another ONNX `model`, given the tensor for each input. Return its outputs' names."""
        if 0 < {o.domain: o.version for o in model.opset_import}.get("", 0) < OPSET:
            model = onnx.version_converter.convert_version(model, OPSET)
        for opset in model.opset_import:
            self.opsets[opset.domain] = max(opset.version, self.opsets.get(opset.domain, 0))
        prefix = f"fairpre/function_{len(self.nodes)}/"
        graph = onnx.compose.add_prefix(model, prefix).graph
        for name, source in inputs.items():
            self.add_node("Identity", source, name=prefix + name)
        self.nodes += graph.node
        self.constants += graph.initializer
        return [output.name for output in graph.output]

    def add_core(self, graph: Graph, columns: Sequence[str], output_width: int) -> str:
        """Add the export's core: a function of the float64 matrix that `columns` form."""
        unsqueezed = [self.add_node("Unsqueeze", column, np.array([1])) for column in columns]
        matrix = self.add_node("Concat", *unsqueezed, axis=1, name=CORE_INPUT)
        spec = tf.TensorSpec([None, len(columns)], "float64")
        # tf2onnx's other passes take 70% of an export's time, and ONNX Runtime repeats them.
        with patch.dict(tf2onnx.optimizer._optimizers, {"identity": IdentityOptimizer}, clear=True):
            (outputs,) = self.add_function(graph, [spec], [matrix])
        self.value_infos.append(describe_tensor(CORE_INPUT, "float64", [len(columns)]))
        self.value_infos.append(describe_tensor(CORE_OUTPUT, "float64", [output_width]))
        return self.add_node("Identity", outputs, name=CORE_OUTPUT)

    def serialize_model(
        self,
        inputs: dict[str, str],
        outputs: dict[str, str],
        metadata: str,
        shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> bytes:
        """The finished file. `inputs` and `outputs` give dtypes; a shape is [rows, *shapes[name]]."""
        input_infos, output_infos = (
            [
                describe_tensor(name, dtype, (shapes or {}).get(name, []))
                for name, dtype in d.items()
            ]
            for d in (inputs, outputs)
        )
        return self.serialize_graph(input_infos, output_infos, metadata)

    def serialize_graph(
        self,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        metadata: str,
    ) -> bytes:
        """The finished file."""
        graph = helper.make_graph(self.nodes, "converter", inputs, outputs, self.constants)
        graph.value_info.extend(self.value_infos)
        opsets = [helper.make_opsetid(*item) for item in self.opsets.items()]
        version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=version)
        helper.set_model_props(model, {METADATA_KEY: metadata})
        return bytes(model.SerializeToString())

    def _add_constant(self, value: np.ndarray) -> str:
        name = f"fairpre/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(value, name))
        return name


def describe_tensor(name: str, dtype: str, row_shape: Sequence[int]) -> onnx.ValueInfoProto:
    """The type of a tensor of shape [rows, *row_shape]."""
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype == "string" else dtype))
    return helper.make_tensor_value_info(name, element_type, ["rows", *row_shape])
