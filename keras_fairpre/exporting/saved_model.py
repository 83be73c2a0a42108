"""Write a SavedModel that follows TF Serving's rules."""

from collections.abc import Callable
from keyword import iskeyword
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.function.polymorphism.function_type import sanitize_arg_name
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.util import deprecation

from keras_fairpre.runtime.raw_columns import METADATA_KEY

type Columns = dict[str, tf.Tensor]

VERSION = "1"
SIGNATURE = "serving_default"


def write_saved_model(
    serve: Callable[[Columns], Columns],
    example: dict[str, np.ndarray],
    metadata: str,
    path: Path,
) -> None:
    """Save a function of named columns.

    TensorFlow rejects many real names as keywords, so the signature is re-keyed after saving.
    The loaded object's `serve` takes a dict, whose keys may be anything.

    Args:
        serve: Maps inputs to outputs, each of shape [rows, ...].
        example: Gives the inputs' names, dtypes and shapes, and is the warm-up request.
        metadata: JSON to store beside the graph.
        path: The version directory is created in it.
    """
    # TensorFlow normalises a keyword likewise when `tf.saved_model.load`'s signature is called.
    keywords = [sanitize_arg_name(name) for name in example]
    input_names = {
        keyword if _is_safe_keyword(keyword, keywords) else f"fairpre_input_{index}": name
        for index, (keyword, name) in enumerate(zip(keywords, example, strict=True))
    }
    specs = {
        name: tf.TensorSpec([None, *example[name].shape[1:]], tf.constant(example[name]).dtype, key)
        for key, name in input_names.items()
    }
    module, directory = tf.Module(), path / VERSION
    module.serve = tf.function(serve, input_signature=[specs], autograph=False)
    # Only the variables that `serve` reads are tracked, so no training state reaches the file.
    module.weights = list(module.serve.get_concrete_function().variables)
    tf.saved_model.save(module, str(directory), {SIGNATURE: module.serve})

    proto = saved_model_pb2.SavedModel.FromString((directory / "saved_model.pb").read_bytes())
    tensors = proto.meta_graphs[0].signature_def[SIGNATURE].inputs
    renamed = {input_names[key]: tensor.SerializeToString() for key, tensor in tensors.items()}
    tensors.clear()
    for name, tensor in renamed.items():
        tensors[name].ParseFromString(tensor)
    (directory / "saved_model.pb").write_bytes(proto.SerializeToString())
    (directory / "fingerprint.pb").unlink(missing_ok=True)  # it described the file before re-keying

    (assets := directory / "assets.extra").mkdir()
    (assets / f"{METADATA_KEY}.json").write_text(metadata, "utf-8")
    with tf.io.TFRecordWriter(str(assets / "tf_serving_warmup_requests")) as records:
        records.write(_encode_warmup_record(example))


def _is_safe_keyword(keyword: str, keywords: list[str]) -> bool:
    is_valid = keyword.isascii() and keyword.isidentifier() and not iskeyword(keyword)
    is_unique = [other.lower() for other in keywords].count(keyword.lower()) == 1
    return is_valid and is_unique and keyword != "self"


def run_saved_model(path: Path, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Load an export by its signature in a session, as TF Serving does, and return its outputs."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session, deprecation.silence():
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(path / VERSION))
        signature = graph.signature_def[SIGNATURE]
        fetches = {name: tensor.name for name, tensor in signature.outputs.items()}
        outputs = session.run(fetches, {signature.inputs[k].name: v for k, v in feed.items()})
    decode = np.vectorize(bytes.decode, [object])
    return {name: decode(v) if v.dtype == object else v for name, v in outputs.items()}


def _encode_warmup_record(example: dict[str, np.ndarray]) -> bytes:
    """A PredictionLog, encoded by field number: its package pins TensorFlow to older releases."""
    request = _encode_field(1, _encode_field(3, SIGNATURE.encode()))  # model_spec.signature_name
    for name, values in example.items():  # the map `inputs`
        tensor = tf.make_tensor_proto(values).SerializeToString()
        request += _encode_field(2, _encode_field(1, name.encode()) + _encode_field(2, tensor))
    return _encode_field(6, _encode_field(1, request))  # predict_log.request


def _encode_field(number: int, payload: bytes) -> bytes:
    size, header = len(payload), [number << 3 | 2]
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes([*header, size]) + payload
