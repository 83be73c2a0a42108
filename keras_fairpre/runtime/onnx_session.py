"""Run exported graphs on ONNX Runtime."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import onnxruntime

from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.runtime.raw_columns import CORE_INPUT, CORE_OUTPUT, count_block_rows
from keras_fairpre.serialization.model_directory import ModelDirectory

_MAX_THREADS = 8


def create_session(model: bytes, thread_count: int = 1) -> onnxruntime.InferenceSession:
    """A session that logs only errors. A `thread_count` of 0 means one for each core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def run_onnx(model: bytes, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Load an export as a recipient would, and return its outputs by name."""
    session = create_session(model)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


class OnnxEngine:
    """Runs an export's numeric core alone, since looking up each distinct string once is faster."""

    def __init__(self, model: bytes) -> None:
        self.model = model

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        session, size = self._session, count_block_rows(inputs.shape[1])
        blocks = np.split(inputs, range(size, len(inputs), size))
        with ThreadPoolExecutor(min(len(blocks), os.cpu_count() or 1, _MAX_THREADS)) as executor:
            return np.vstack(
                list(executor.map(lambda b: session.run(None, {CORE_INPUT: b})[0], blocks))
            )

    def __getstate__(self) -> dict[str, bytes]:
        return {"model": self.model}  # a session can't be pickled

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        import onnx  # noqa: PLC0415  (slow to import)

        extractor = onnx.utils.Extractor(onnx.load_from_string(self.model))
        return create_session(
            extractor.extract_model([CORE_INPUT], [CORE_OUTPUT]).SerializeToString()
        )


def load_conversion(directory: ModelDirectory) -> Conversion:
    """A table's model directory as a `Conversion`, which can be pickled."""
    directory.require_check()
    engines = {name: OnnxEngine(graph) for name, graph in directory.graphs.items()}
    return Conversion(directory.settings, directory.schema, **engines)
