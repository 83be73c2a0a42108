"""The recipe for images: a U-Net against a ResNet18."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers import Adam
from keras.optimizers.schedules import PolynomialDecay

from keras_fairpre.images import downstream_model, networks
from keras_fairpre.images.constraints import MeanImagePenalty, OffsetPenalty, RealismPenalty
from keras_fairpre.images.label_converter import LabelShiftConverter
from keras_fairpre.images.pixel_converter import PixelConverter
from keras_fairpre.images.saved_converter import get_input_columns
from keras_fairpre.images.spec import ImageSpec
from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.training.components import (
    ConversionBranch,
    Recipe,
    TrainingComponents,
    create_teacher_branch,
)
from keras_fairpre.training.constraints import Budget, Constraint
from keras_fairpre.training.critics import CriticConfig, ThresholdCritic
from keras_fairpre.training.objectives import LastLayerObjective, ObjectiveConfig
from keras_fairpre.training.schedules import ScheduledAdam
from keras_fairpre.training.targets import GapTargets
from keras_fairpre.training.updates import DualUpdateConfig


@dataclass(frozen=True)
class ImageHyperparameters:
    """The image recipe's tuned numbers."""

    batch_size: int = 64
    steps_per_epoch: int = 100
    pass_count: float = 4.5
    step_count_bounds: tuple[int, int] = (400, 4000)
    max_warmup_steps: int = 60
    pretraining_epochs: int = 2  # on the originals, for an upstream model that goes on learning
    converter_rates: tuple[float, float] = (5e-4, 5e-5)  # more only fools the upstream model
    converter_betas: tuple[float, float] = (0.8, 0.99)
    upstream_rates: tuple[float, float] = (4e-3, 5e-4)
    upstream_weight_decay: float = 0.05
    goal_share: float = 0.5  # of `max_gap`, since a downstream network undoes part of the repair
    critic: CriticConfig = CriticConfig(8, 4, tally_rates=(0.03, 0.01))  # batches are small
    budget_update: DualUpdateConfig = DualUpdateConfig(rate=0.02, offset=0.02)
    offset_weight: float = 10_000  # outweighs the objective, where aligning the means is enough
    offset_rate_scale: float = 4  # of the learning rate, which then has no model to fool
    mean_image_weight: float = 30
    mean_image_rate: float = 0.03
    realism_rate: float = 1e-3


TUNED = ImageHyperparameters()


def create_image_recipe(spec: ImageSpec) -> Recipe:
    """Shift pixels, scored through retraining the last layer and steered to the goal."""
    step_count = round(TUNED.pass_count * spec.subgroup_counts.sum() / TUNED.batch_size, -2)
    step_count = spec.settings.steps or int(np.clip(step_count, *TUNED.step_count_bounds))

    def build_optimizers() -> list[keras.Optimizer]:
        rates = (TUNED.converter_rates, TUNED.upstream_rates)
        rate, upstream_rate = (PolynomialDecay(first, step_count, last) for first, last in rates)
        upstream = Adam(upstream_rate, weight_decay=TUNED.upstream_weight_decay)
        return [ScheduledAdam(rate, *TUNED.converter_betas, clipnorm=1.0), upstream, Adam()]

    return Recipe(
        step_count=step_count,
        steps_per_epoch=TUNED.steps_per_epoch,
        batch_size=TUNED.batch_size,
        build_components=lambda: _build_components(spec, step_count),
        build_optimizers=build_optimizers,
        # On a CPU, XLA's convolutions take several times as long as TensorFlow's own.
        use_xla=bool(tf.config.list_logical_devices("GPU")),
    )


def _build_components(spec: ImageSpec, step_count: int) -> TrainingComponents:
    settings, task, rng = spec.settings, spec.task, np.random.default_rng(spec.settings.seed)
    config = TUNED.critic.fix_weight(settings.fairness_weight)
    targets = GapTargets.from_settings(settings, spec.schema, TUNED.goal_share * settings.max_gap)
    critic = ThresholdCritic(spec.subgroup_counts, task.output_count, targets, config, step_count)
    body = build_upstream_body(spec, rng)
    upstream = networks.add_logits(body, task.output_count, rng, "upstream", appends_features=True)
    upstream.trainable = is_retrained = not settings.frozen_upstream
    feature_count = body.outputs[0].shape[1]
    objective = LastLayerObjective(task, critic, ObjectiveConfig(), feature_count, is_retrained)
    shape, pixel_count = spec.subgroup_counts.shape, int(np.prod(spec.constants.image_shape))
    penalty = MeanImagePenalty(shape, pixel_count, TUNED.mean_image_weight, TUNED.mean_image_rate)
    constraints = [build_budget(spec), penalty, OffsetPenalty(TUNED.offset_weight)]
    features, labels = build_pixel_branch(spec, constraints, rng), create_teacher_branch()
    if settings.max_label_change:
        converter = LabelShiftConverter(downstream_model.build_network(spec, rng), spec)
        labels = ConversionBranch("labels", converter, [], lambda batch, converted: converted)
    warmup_steps = min(TUNED.max_warmup_steps, step_count // 10)
    return TrainingComponents(features, labels, upstream, objective, warmup_steps)


def build_upstream_body(spec: ImageSpec, rng: np.random.Generator) -> keras.Model:
    """The upstream network up to its pooled features: the user's, or a ResNet18."""
    constants = spec.constants
    return _copy_network(spec, "upstream") or networks.build_resnet18(
        constants, constants.width, rng
    )


def build_budget(spec: ImageSpec) -> Budget:
    """Holds the mean change under `max_feature_change`."""
    return Budget([spec.settings.max_feature_change], TUNED.budget_update)


def build_pixel_branch(
    spec: ImageSpec, constraints: list[Constraint], rng: np.random.Generator
) -> ConversionBranch:
    """The pixel converter, under `constraints` and any critic of realism."""
    settings, constants, columns = spec.settings, spec.constants, get_input_columns(spec.schema)
    encoding, width = LevelEncoding(columns, columns, constants), settings.converter_width
    if network := spec.networks.get("converter"):
        body = networks.copy_with_group_input(network, constants, encoding.width + 1, rng)
    else:
        body = networks.build_unet(constants, encoding.width + 1, width, rng)
    if settings.realism:
        critic = _copy_network(spec, "realism") or networks.build_patch_critic(
            constants, width, rng
        )
        critic = networks.add_logits(critic, 1, rng, "network")
        optimizer = Adam(TUNED.realism_rate, beta_1=0.5, name="optimizer")
        constraints = [*constraints, RealismPenalty(critic, optimizer, settings.realism)]
    converter = PixelConverter(encoding, body, settings.pixel_limit, constants.chroma_scale)
    return ConversionBranch("features", converter, constraints, lambda batch, converted: converted)


def _copy_network(spec: ImageSpec, role: str) -> keras.Model | None:
    network = spec.networks.get(role)
    return network and networks.copy_with_pooling(network, spec.constants)


def hold_near_offsets(
    components: TrainingComponents, offsets: np.ndarray, is_resuming: bool
) -> None:
    """Penalise changes that depart from the groups' mean `offsets`, in a recipe that has that penalty."""
    for constraint in components.features.constraints:
        if isinstance(constraint, OffsetPenalty):
            constraint.offsets = offsets
            if not is_resuming:
                components.rate_scale.assign(TUNED.offset_rate_scale)
