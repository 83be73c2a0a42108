"""The converter for images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, overload

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_fairpre.errors import InputError
from keras_fairpre.images.datasets import collect_dataset, load_training_images
from keras_fairpre.images.decision_recipe import create_decision_recipe
from keras_fairpre.images.downstream_model import create_scorer
from keras_fairpre.images.evaluator import ImageEvaluator
from keras_fairpre.images.fitting import ImageFit
from keras_fairpre.images.inputs import ImageInput, split_inputs
from keras_fairpre.images.paper_recipe import create_paper_recipe
from keras_fairpre.images.pixel_converter import PixelConverter
from keras_fairpre.images.pixels import ImageShape, stack_images
from keras_fairpre.images.recipe import create_image_recipe
from keras_fairpre.images.saved_converter import convert_images, convert_in_blocks, select_engine
from keras_fairpre.images.settings import ImageSettings
from keras_fairpre.images.spec import ImageConstants, ImageSpec
from keras_fairpre.images.tensor_conversion import convert_dataset, convert_tensors
from keras_fairpre.schema import EncodedTable, cells, encode_table
from keras_fairpre.settings import IMAGE_KEY
from keras_fairpre.training import batches
from keras_fairpre.training.components import Recipe
from keras_fairpre.training.converter import Converter, Exporter, split_pair

type Input = ImageInput | tf.data.Dataset

_VALIDATION_BATCH_SIZE = 128


@dataclass
class _ImageState:
    """State that Keras must not track or serialise."""

    deployed: keras.Model | None


@keras.saving.register_keras_serializable("keras_fairpre")
class ImageConverter(Converter[Input]):
    """Learns to convert images so that networks trained on the result treat groups alike.

        model = ImageConverter(max_gap=0.05)
        model.fit({"image": images, "sensitive": groups}, labels)  # or a tf.data.Dataset of those
        converted = model.convert({"image": new_images, "sensitive": new_groups})

    "image" is a uint8 array, or a list of arrays, Pillow images or files' paths.

    Args:
        downstream_model: A deployed Keras network to repair, which stays as it is and is not stored.
            It reads pixels from 0 to 1, and gives logits or probabilities in the classes' sorted order.
        networks: Your own Keras models for the roles "converter", "upstream" and "realism". Each
            reads pixels from 0 to 1 and returns features; a head is added. The converter's must
            return a grid, and gets four more channels that hold the group.
        name: The Keras model's name.
        **settings: Those of `keras_fairpre.ImageSettings`.

    Attributes:
        check: What a network trained from scratch did on held-out images, with the verdict.
    """

    kind = "image"
    settings_class, constants_class, spec_class = ImageSettings, ImageConstants, ImageSpec
    network_roles = ("converter", "upstream", "realism")
    settings: ImageSettings
    spec: ImageSpec

    @property
    def image_shape(self) -> ImageShape:
        """The height, width and channels of converted images."""
        self.require_fitted()
        return self.spec.constants.image_shape

    def __init__(self, *, downstream_model: keras.Model | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._image_state = _ImageState(downstream_model)

    @property
    def downstream_model(self) -> keras.Model | None:
        """The deployed network that the fit repairs."""
        return self._image_state.deployed

    @property
    def contract(self) -> str:
        """Which images change: "all" alike, or only those scored at "decision" time."""
        self.require_fitted()
        return self.spec.constants.contract

    @overload
    def convert(self, x: Input, *, labels: Literal["keep"] | None = None) -> np.ndarray: ...

    @overload
    def convert(
        self, x: Input, y: ArrayLike | None = None, *, labels: Literal["convert"]
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def convert(
        self,
        x: Input,
        y: ArrayLike | None = None,
        *,
        labels: Literal["convert", "keep"] | None = None,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Convert images to score, or with `labels="convert"` to train on.

        Args:
            x: As in `fit`. A blind converter needs only the images.
            y: The labels of training images, unless `x` holds them.
            labels: "convert" for training data, or "keep".

        Returns:
            uint8 images, each of `image_shape`, without the channels if `x` has none. For
            training, the pair of those and the labels, each changed as far as the contract says. A
            `tf.data.Dataset` gives one of the same structure, less the sensitive columns, lazily.
        """
        self.require_check()
        if isinstance(x, tf.data.Dataset):
            batches.validate_dataset(x, y, allow_infinite=True)
            return convert_dataset(x, self, labels)
        engine = select_engine(self._get_engine(), self.contract, labels)
        images = convert_images(engine, self.schema, self.image_shape, x)
        return (images, self.convert_labels(x, y)) if labels == "convert" else images

    def predict(
        self, x: Input, batch_size: int | None = None, verbose: int | str = 0
    ) -> np.ndarray:
        """`convert`."""
        return self.convert(collect_dataset(x, self.settings.target))

    def call(
        self, columns: Mapping[str, tf.Tensor], training: bool = False
    ) -> dict[str, tf.Tensor]:
        """`convert`, for a dict of tensors whose images have `image_shape`. Labels are kept."""
        with tf.init_scope():  # the weights are read while a user's function is traced
            self.require_check()
        kept = {name: columns[name] for name in self.select_output_names(list(columns))}
        if training and self.contract == "decision":
            return kept
        converter = self.get_pixel_converter()
        return kept | convert_tensors(converter, self.spec, columns)

    def convert_labels(self, x: Input, y: ArrayLike | None = None) -> np.ndarray:
        """Convert training labels. Never test against the result.

        Args:
            x, y: The original images and labels, as in `fit`.

        Returns:
            The labels to train on, of shape [images].
        """
        self.require_check()
        target, names = self.settings.target, [*self.settings.sensitive, self.settings.target]
        images, table = split_inputs(collect_dataset(x, target), names, y, target)
        old = encode_table(self.schema, table)
        new = self.convert_encoded_labels(stack_images(images, self.image_shape), old).target
        if len(rows := np.flatnonzero((new != old.target) & ~np.isnan(new))) == 0:
            return table[target].to_numpy()
        labels = self.schema.target.decode(new[rows], table[target], rows)
        return cells.replace_cells(table[target], rows, labels).to_numpy()

    def load_rows(self, data: Input | tuple[Input, ArrayLike]) -> tuple[np.ndarray, EncodedTable]:
        """The images and encoded rows of what `fit` takes, or of a pair (x, y)."""
        images, table, _ = load_training_images(*split_pair(data), self.settings, self.image_shape)
        return images, encode_table(self.schema, table)

    def convert_encoded(self, images: np.ndarray, rows: EncodedTable) -> np.ndarray:
        """Convert `images` of shape [rows, *image_shape], checked or not."""
        return convert_in_blocks(self._get_engine(), images, rows.to_converter_input())

    def convert_encoded_labels(self, images: np.ndarray, rows: EncodedTable) -> EncodedTable:
        """`rows` with converted labels. One without a known label and group is kept."""
        converter = self.components.labels.converter
        usable, labels = rows.is_usable, rows.target.copy()
        if converter and not self.is_identity and usable.any():
            logits = create_scorer(converter.teacher, self.spec.task)(images[usable])
            labels[usable] = converter.convert(images[usable], logits, rows[usable])
        return rows.replace_values({self.settings.target: labels})

    def convert_training_data(
        self, images: np.ndarray, rows: EncodedTable
    ) -> tuple[np.ndarray, EncodedTable]:
        """`convert` with `labels="convert"`, for uint8 `images` and their encoded `rows`."""
        if self.contract == "decision":
            return images, rows
        return self.convert_encoded(images, rows), self.convert_encoded_labels(images, rows)

    def create_recipe(self) -> Recipe:
        if self.settings.preset == "paper":
            return create_paper_recipe(self.spec)
        is_decision = self.spec.constants.contract == "decision"
        return (create_decision_recipe if is_decision else create_image_recipe)(self.spec)

    def build_components(self, recipe: Recipe, reuse_graph: bool = False) -> None:
        super().build_components(recipe, reuse_graph)
        specs = [
            tf.TensorSpec([None, *self.image_shape], "uint8"),
            tf.TensorSpec([None] * 2, "float64"),
        ]
        engine = tf.function(self.get_pixel_converter().convert, specs, autograph=False)
        self._get_engine: Callable = lambda: engine  # a closure, which Keras does not track

    def create_exporter(self) -> Exporter:
        from keras_fairpre.images.export import ImageExporter  # noqa: PLC0415  (slow to import)

        return ImageExporter(self.get_pixel_converter(), self.spec, self.get_metadata())

    def get_output_settings(self) -> dict[str, object]:
        settings = self.settings
        return {
            "max_change": settings.pixel_limit,
            "seed": settings.seed if settings.max_label_change else None,
        }

    def get_metadata(self) -> dict[str, Any]:
        return super().get_metadata() | {
            "image_shape": list(self.image_shape),
            "contract": self.contract,
        }

    def get_pixel_converter(self) -> PixelConverter:
        """The layer that changes the images."""
        converter = self.components.features.converter
        assert isinstance(converter, PixelConverter)
        return converter

    def _prepare_fit(
        self,
        x: Input,
        y: ArrayLike | None,
        validation_share: float,
        is_resuming: bool,
        start_from: object,
    ) -> tuple[ImageFit, Input]:
        if start_from is not None:
            raise InputError(f"`start_from` applies only to tables. Received: {start_from!r}")
        settings, shape = self.settings, self.image_shape if is_resuming else None
        images, table, total = load_training_images(x, y, settings, shape)
        end, schema = int(len(table) * (1 - validation_share)), self.schema if is_resuming else None
        evaluator = ImageEvaluator(images[:end], table[:end], settings, schema)
        if total > len(table):
            evaluator.notes.append(f"The fit used {len(table):,} of {total:,} images.")
        validation = {IMAGE_KEY: images[end:], **dict(table[end:].items())}
        return ImageFit(self, evaluator, is_resuming), validation

    def _build_validation_dataset(self, x: Input, y: ArrayLike | None) -> tf.data.Dataset:
        images, rows = self.load_rows((x, y))
        arrays = {"image": images, "groups": rows.to_converter_input()}
        return batches.build_validation_dataset(
            rows, self.settings.get_criterion(), _VALIDATION_BATCH_SIZE, **arrays
        )
