"""Export an adjuster. The inputs are `score`, each attribute as a string, and int64 `row_key`."""

import json
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf
from onnx import TensorProto

from keras_fairpre.adjuster.estimator import BarycenterAdjuster
from keras_fairpre.adjuster.steps import MIDPOINT
from keras_fairpre.errors import InputError
from keras_fairpre.exporting import saved_model
from keras_fairpre.exporting.lookups import look_up_codes
from keras_fairpre.exporting.onnx_graph import Graph, OnnxBuilder
from keras_fairpre.io.output import StrPath, stage_output
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.runtime.raw_columns import ROW_KEY, require_format
from keras_fairpre.schema import WORD_MASK, generate_salts, hash_ids, mix_bits

SCORE, OUTPUT = "score", "adjusted_score"
_TEST_ROWS, _WARM_UP_ROWS = 1000, 8
_TEST_NOISE = 0.05  # of the fitted range; moves scores between the quantiles and past the ends
_TOLERANCE = 1e-6  # of the fitted range
_MIN_MATCHING_SHARE = 0.99  # rounding can move a score across a tie
type ValueCodes = dict[str, dict[str, int]]  # by attribute, each value's code


def export_adjuster(
    adjuster: BarycenterAdjuster, path: StrPath, format: str, overwrite: bool
) -> None:
    """Write the export, reload it, and compare it with `transform` before it replaces `path`."""
    require_format(format)
    graph, attributes = _build_graph(adjuster), adjuster.attributes_
    if names := {SCORE, OUTPUT, ROW_KEY} & set(attributes.names):
        raise InputError(f"An export reserves the name {names.pop()!r}; rename that attribute.")
    codes = {
        name: {value: code for code, value in enumerate(values)}
        for name, values in zip(attributes.names, attributes.values, strict=True)
    }
    metadata = json.dumps({k: v for k, v in adjuster.to_dict().items() if k != "quantiles"})
    feed, expected = _create_test_batch(adjuster)
    with stage_output(path, overwrite) as staged_path:
        if format == "onnx":
            staged_path.write_bytes(_build_onnx_model(graph, codes, metadata))
            actual = run_onnx(staged_path.read_bytes(), feed)[OUTPUT]
        else:
            _write_saved_model(graph, codes, metadata, feed, staged_path)
            actual = saved_model.run_saved_model(staged_path, feed)[OUTPUT]
        is_close = np.abs(actual - expected) <= _TOLERANCE * np.ptp(adjuster.quantiles_)
        if is_close.mean() < _MIN_MATCHING_SHARE:
            raise RuntimeError("The export differs from the adjuster, so it was not written.")


def _build_graph(adjuster: BarycenterAdjuster) -> Graph:
    """Return a graph from the columns [score, each attribute's code, key] to [adjusted score].

    An unknown group or a score far beyond the fitted range gives NaN. A batch whose scale
    `transform` rejects gives NaN in every row.
    """
    target, scale = adjuster.compute_step_tables()[-1], adjuster.scale_
    intersections = adjuster.attributes_.intersections.astype(float)
    low, high = scale.output_range

    def adjust_scores(matrix: tf.Tensor) -> tf.Tensor:
        scores, keys = matrix[:, 0], matrix[:, -1]
        distances = tf.reduce_sum(tf.abs(matrix[:, None, 1:-1] - intersections), 2)
        row_intersections = tf.argmin(tf.cast(distances, "float32"), 1)
        words = (tf.cast(tf.abs(keys), "int64") & WORD_MASK) ^ generate_salts(1, adjuster.seed)
        hashes = (tf.cast(mix_bits(words), "float64") + 0.5) / 2**32
        tie_breakers = tf.where(keys < 0, np.float64(MIDPOINT), hashes)
        result = _transport_scores(
            scores, adjuster.quantiles_, target, row_intersections, tie_breakers
        )
        clipped = tf.minimum(tf.maximum(result, low), high)
        result = tf.where((scores >= low) & (scores <= high), clipped, result)
        is_known = (tf.reduce_min(distances, 1) < 0.5) & ~tf.math.is_nan(scores)
        counts = scale.count_scores(scores, lambda mask: tf.reduce_sum(tf.cast(mask, "float64")))
        violations = scale.find_violations(counts).values()
        is_off_scale = reduce(tf.logical_or, violations, scale.is_far(scores))
        return tf.where(is_known & ~is_off_scale, result, np.float64("nan"))[:, None]

    return adjust_scores


def _transport_scores(
    scores: tf.Tensor,
    source: np.ndarray,
    target: np.ndarray,
    row_intersections: tf.Tensor,
    tie_breakers: tf.Tensor,
) -> tf.Tensor:
    """Compute `steps.transport_scores` for all intersections, in operations that export."""
    first, last = tf.zeros_like(tie_breakers), source.shape[1] - 1

    def get_quantile(table: np.ndarray, index: tf.Tensor) -> tf.Tensor:
        return tf.gather(table.ravel(), row_intersections * (last + 1) + tf.cast(index, "int64"))

    def search_position(is_strict: bool) -> tf.Tensor:
        """Return each score's fractional index among its quantiles, by binary search."""
        index = first
        for power in reversed(range(last.bit_length())):
            candidate = tf.minimum(index + 2**power, last - 1)
            value = get_quantile(source, candidate)
            index = tf.where(value < clipped if is_strict else value <= clipped, candidate, index)
        start = get_quantile(source, index)
        width = get_quantile(source, index + 1) - start
        # tf2onnx may turn `where` into a product, so neither branch may hold NaN.
        fraction = (clipped - start) / tf.where(width > 0, width, np.float64(1))
        return index + tf.where(width > 0, fraction, np.float64(not is_strict))

    low, high = get_quantile(source, first), get_quantile(source, first + last)
    clipped = tf.minimum(tf.maximum(scores, low), high)
    lowest, highest = search_position(is_strict=True), search_position(is_strict=False)
    position = lowest + tie_breakers * (highest - lowest)
    position = tf.where(scores < clipped, first, tf.where(scores > clipped, first + last, position))
    index = tf.minimum(tf.floor(tf.where(tf.math.is_nan(position), first, position)), last - 1)
    start, end = get_quantile(target, index), get_quantile(target, index + 1)
    return start + (position - index) * (end - start) + (scores - clipped)


def _build_onnx_model(graph: Graph, codes: ValueCodes, metadata: str) -> bytes:
    builder = OnnxBuilder()
    code_columns = [builder.add_lookup(name, values, -1) for name, values in codes.items()]
    columns = [SCORE, *code_columns, builder.add_node("Cast", ROW_KEY, to=TensorProto.DOUBLE)]
    builder.add_node(
        "Gather", builder.add_core(graph, columns, 1), np.array(0), axis=1, name=OUTPUT
    )
    inputs = {SCORE: "float64", **dict.fromkeys(codes, "string"), ROW_KEY: "int64"}
    return builder.serialize_model(inputs, {OUTPUT: "float64"}, metadata)


def _write_saved_model(
    graph: Graph, codes: ValueCodes, metadata: str, feed: dict[str, np.ndarray], path: Path
) -> None:
    def serve_request(inputs: saved_model.Columns) -> saved_model.Columns:
        code_columns = [look_up_codes(values, -1, inputs[name]) for name, values in codes.items()]
        columns = [inputs[SCORE], *code_columns, inputs[ROW_KEY]]
        return {
            OUTPUT: graph(tf.stack([tf.cast(column, "float64") for column in columns], 1))[:, 0]
        }

    warm_up_feed = {name: values[:_WARM_UP_ROWS] for name, values in feed.items()}
    saved_model.write_saved_model(serve_request, warm_up_feed, metadata, path)


def _create_test_batch(adjuster: BarycenterAdjuster) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return synthetic inputs, and the result of `transform` for them."""
    rng, table, attributes = np.random.default_rng(0), adjuster.quantiles_, adjuster.attributes_
    indices, ids = rng.integers(len(table), size=_TEST_ROWS), pd.Series(np.arange(_TEST_ROWS))
    scores = table[indices, rng.integers(table.shape[1], size=_TEST_ROWS)]
    scores[::2] += rng.normal(0, _TEST_NOISE * np.ptp(table), _TEST_ROWS)[::2]
    columns = zip(attributes.names, attributes.values, attributes.intersections.T, strict=True)
    groups = {name: np.array(values, object)[codes[indices]] for name, values, codes in columns}
    expected = adjuster.transform(scores, sensitive_features=pd.DataFrame(groups), ids=ids)
    return {SCORE: scores, **groups, ROW_KEY: hash_ids(ids)}, expected
