"""An image converter as ONNX and as a SavedModel: uint8 in, uint8 out."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_fairpre.errors import create_export_error
from keras_fairpre.exporting import saved_model
from keras_fairpre.exporting.columns import read_onnx_column
from keras_fairpre.exporting.exporter import BaseExporter
from keras_fairpre.exporting.onnx_graph import OnnxBuilder
from keras_fairpre.images.pixel_converter import PixelConverter
from keras_fairpre.images.saved_converter import OUTPUT_NAME, build_feed, get_input_columns
from keras_fairpre.images.spec import ImageSpec
from keras_fairpre.images.tensor_conversion import serve_images
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.runtime.raw_columns import get_raw_dtype
from keras_fairpre.settings import IMAGE_KEY

_PROBE_IMAGE_COUNT = 6


class ImageExporter(BaseExporter):
    """Exports a `PixelConverter`, and compares each export with it on random images."""

    def __init__(
        self, converter: PixelConverter, spec: ImageSpec, metadata: Mapping[str, object]
    ) -> None:
        self.branch_names, self.converter, self.schema = ["features"], converter, spec.schema
        self.shape, self.columns = spec.constants.image_shape, get_input_columns(spec.schema)
        self.inputs = {IMAGE_KEY: "uint8", **{c.name: get_raw_dtype(c) for c in self.columns}}
        self.outputs = {OUTPUT_NAME: "uint8"}
        self.metadata = {**metadata, "inputs": self.inputs, "outputs": self.outputs}
        images = np.random.default_rng(0).integers(
            0, 256, (_PROBE_IMAGE_COUNT, *self.shape), "uint8"
        )
        levels = ([level[0] for level in column.replacement_values] for column in self.columns)
        groups = [np.resize(values, len(images)) for values in levels]
        self.feed = build_feed(
            self.schema, images, np.column_stack([*groups, np.zeros(len(images))])
        )
        self.expected = converter.convert_columns(images, *groups).numpy()

    def build_onnx(self, branch_name: str) -> bytes:
        builder = OnnxBuilder()
        groups = [read_onnx_column(builder, column, self.schema) for column in self.columns]
        specs = [tf.TensorSpec([None, *self.shape], "uint8")]
        specs += [tf.TensorSpec([None], "float64")] * len(groups)
        (converted,) = builder.add_function(
            self.converter.convert_columns, specs, [IMAGE_KEY, *groups]
        )
        builder.add_node("Identity", converted, name=OUTPUT_NAME)
        shapes = {IMAGE_KEY: self.shape, OUTPUT_NAME: self.shape}
        model = builder.serialize_model(
            self.inputs, self.outputs, json.dumps(self.metadata), shapes
        )
        self._verify_outputs(run_onnx(model, self.feed))
        return model

    def write_saved_model(self, path: Path) -> None:
        saved_model.write_saved_model(self.serve, self.feed, json.dumps(self.metadata), path)
        self._verify_outputs(saved_model.run_saved_model(path, self.feed))

    def serve(self, inputs: saved_model.Columns) -> saved_model.Columns:
        return {OUTPUT_NAME: serve_images(self.converter, self.schema, inputs)}

    def build_ordinary_feed(self) -> dict[str, np.ndarray]:
        return self.feed

    def get_metadata(self) -> dict[str, object]:
        return self.metadata

    def _verify_outputs(self, outputs: dict[str, np.ndarray]) -> None:
        if (difference := np.abs(outputs[OUTPUT_NAME].astype(int) - self.expected).max()) > 1:
            raise create_export_error(f"by {difference} grey levels")
