"""Translations of TensorFlow operations to ONNX, where tf2onnx's are wrong, slow or absent."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto
from tf2onnx.graph import Graph, Node
from tf2onnx.utils import make_name

ML_DOMAIN = "ai.onnx.ml"


def _add_constant(graph: Graph, value: object) -> str:
    return str(graph.make_const(make_name("constant"), np.asarray(value)).output[0])


def _add_node(graph: Graph, op: str, *inputs: str, **attributes: object) -> str:
    domain = ML_DOMAIN if op == "LabelEncoder" else ""
    return str(graph.make_node(op, list(inputs), attributes, domain=domain).output[0])


def _replace_node(graph: Graph, node: Node, op: str, *inputs: str) -> None:
    node.type = op
    graph.replace_inputs(node, list(inputs))


def _convert_select(graph: Graph, node: Node, *_: object) -> None:
    """tf2onnx would multiply by the mask and add, so that a NaN which is not selected gets out."""
    node.type = "Where"


def _convert_equal(graph: Graph, node: Node, *_: object) -> None:
    """This opset compares no strings, so they become their indices among the constant's."""
    if graph.get_dtype(node.input[0]) != TensorProto.STRING:
        return
    texts = node.inputs[1].get_tensor_value(as_list=False)
    keys, codes = np.unique(texts, return_inverse=True)
    entries = {"keys_strings": keys.tolist(), "values_int64s": list(range(len(keys)))}
    indices = _add_node(graph, "LabelEncoder", node.input[0], default_int64=-1, **entries)
    _replace_node(graph, node, "Equal", indices, _add_constant(graph, codes.reshape(texts.shape)))


def _convert_bucketize(graph: Graph, node: Node, *_: object) -> None:
    """Count the boundaries that a value reaches."""
    values = _add_node(graph, "Cast", node.input[0], to=TensorProto.DOUBLE)
    values = _add_node(graph, "Unsqueeze", values, last_axis := _add_constant(graph, [-1]))
    boundaries = _add_constant(graph, np.array(node.get_attr_value("boundaries"), float))
    is_reached = _add_node(graph, "GreaterOrEqual", values, boundaries)
    flags = _add_node(graph, "Cast", is_reached, to=TensorProto.INT32)
    _replace_node(
        graph, node, "Identity", _add_node(graph, "ReduceSum", flags, last_axis, keepdims=0)
    )


def _convert_gather(graph: Graph, node: Node, *_: object) -> None:
    """ONNX Runtime's Gather copies single numbers several times as slowly as GatherElements."""
    values, indices, _ = node.input
    rank, axis = graph.get_rank(values), node.inputs[2].get_tensor_value()
    if rank == 1:
        flat = _add_node(graph, "Reshape", indices, _add_constant(graph, [-1]))
        gathered = _add_node(graph, "GatherElements", values, flat)
        shape = _add_node(graph, "Shape", indices)
        _replace_node(
            graph, node, "Identity", _add_node(graph, "Reshape", gathered, shape, allowzero=1)
        )
    elif (rank, axis, graph.get_rank(indices)) == (2, 1, 1):
        sizes = _add_node(graph, "Shape", values, end=1), _add_node(graph, "Shape", indices)
        tiled = _add_node(graph, "Expand", indices, _add_node(graph, "Concat", *sizes, axis=0))
        _replace_node(graph, node, "GatherElements", values, tiled)
        node.set_attr("axis", 1)
    else:
        _replace_node(graph, node, "Gather", values, indices)
        node.set_attr("axis", axis)


def _convert_sigmoid(graph: Graph, node: Node, *_: object) -> None:
    """ONNX Runtime before 1.31 fuses silu into an operator that lacks a float64 kernel."""
    if graph.get_dtype(node.input[0]) == TensorProto.DOUBLE:
        one, odds = (
            _add_constant(graph, 1.0),
            _add_node(graph, "Exp", _add_node(graph, "Neg", *node.input)),
        )
        _replace_node(graph, node, "Reciprocal", _add_node(graph, "Add", odds, one))


OP_HANDLERS: dict[str, tuple[Callable[..., None], list[str]]] = {
    "Bucketize": (_convert_bucketize, []),
    "Equal": (_convert_equal, []),
    "GatherV2": (_convert_gather, []),
    "SelectV2": (_convert_select, []),
    "Sigmoid": (_convert_sigmoid, []),
}
