"""The experiments of Sohn, Lin and Song on images, as printed."""

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.images import networks
from keras_fairpre.images.recipe import build_pixel_branch, build_upstream_body
from keras_fairpre.images.spec import ImageSpec
from keras_fairpre.layers.networks import apply_residual_blocks, build_dense
from keras_fairpre.training.components import ConversionBranch, Recipe, TrainingComponents
from keras_fairpre.training.paper import PaperHyperparameters, get_critic_width

# A change is a share of the intensity range, so its excess is far smaller than a table's.
TUNED = PaperHyperparameters(batch_size=64, pass_count=30, steps_per_epoch=100, dual_rate=10)
_CRITIC_SIZE = 256, 4  # the width, and the number of blocks


def create_paper_recipe(spec: ImageSpec) -> Recipe:
    """A U-Net of full resolution, a neural critic, a hinge budget and a fixed fairness weight."""
    return Recipe(
        step_count=TUNED.count_steps(spec),
        steps_per_epoch=TUNED.steps_per_epoch,
        batch_size=TUNED.batch_size,
        build_components=lambda: _build_components(spec),
        build_optimizers=TUNED.build_optimizers,
        use_xla=bool(tf.config.list_logical_devices("GPU")),
    )


def _build_components(spec: ImageSpec) -> TrainingComponents:
    settings, rng = spec.settings, np.random.default_rng(spec.settings.seed)
    upstream = networks.add_logits(
        build_upstream_body(spec, rng), spec.task.output_count, rng, "upstream"
    )
    upstream.trainable = not settings.frozen_upstream
    inputs = keras.Input((get_critic_width(spec),))
    hidden = apply_residual_blocks(inputs, *_CRITIC_SIZE, TUNED.dropout, rng)
    critic = keras.Model(inputs, build_dense(1, rng)(hidden), name="network")
    features = build_pixel_branch(spec, [TUNED.build_budget([settings.max_feature_change])], rng)
    labels: ConversionBranch = ConversionBranch("labels", None, [], lambda batch, _: batch["label"])
    return TrainingComponents(features, labels, upstream, TUNED.build_objective(spec, critic), 0)
