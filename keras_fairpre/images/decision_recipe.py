"""The recipe for images that are shifted only at decision time, against a network that stays fixed."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers import Adam
from keras.optimizers.schedules import PolynomialDecay

from keras_fairpre.images.constraints import SquaredChangePenalty
from keras_fairpre.images.downstream_model import Augmentation
from keras_fairpre.images.recipe import build_budget, build_pixel_branch
from keras_fairpre.images.spec import ImageSpec
from keras_fairpre.training.components import Recipe, TrainingComponents, create_teacher_branch
from keras_fairpre.training.critics import CriticConfig, ThresholdCritic
from keras_fairpre.training.objectives import TargetScoreObjective
from keras_fairpre.training.schedules import ScheduledAdam
from keras_fairpre.training.targets import GapTargets


@dataclass(frozen=True)
class DecisionHyperparameters:
    """The decision-time recipe's tuned numbers."""

    batch_size: int = 64
    step_count: int = 400
    steps_per_epoch: int = 100
    converter_rates: tuple[float, float] = (2e-3, 2e-4)
    converter_betas: tuple[float, float] = (0.8, 0.99)
    squared_change_weight: float = 3000
    # A guide that ignores smooth noise can be moved only by what moves other networks too.
    # Stronger noise would hide a faint cause of the label from it.
    guide_augmentation: Augmentation = Augmentation(shift=0.05, noise=0.08)
    guide_epochs: int = 4


TUNED = DecisionHyperparameters()


class FixedNetwork(keras.Model):
    """Calls a network that it neither trains nor stores. Until it has one, its logits are 0."""

    def __init__(self, output_count: int) -> None:
        super().__init__(name="upstream")
        self.compute_logits: Callable[[tf.Tensor], tf.Tensor] = lambda pixels: tf.zeros(
            [tf.shape(pixels)[0], output_count]
        )
        self.built = True

    def call(self, pixels: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.compute_logits(pixels)


def create_decision_recipe(spec: ImageSpec) -> Recipe:
    """Shift pixels by the least that moves a fixed network's scores to the groups' barycenter."""
    step_count = spec.settings.steps or TUNED.step_count

    def build_components() -> TrainingComponents:
        settings, task, config = spec.settings, spec.task, CriticConfig(0, 0)  # it only measures
        targets = GapTargets.from_settings(settings, spec.schema, settings.max_gap)
        critic = ThresholdCritic(
            spec.subgroup_counts, task.output_count, targets, config, step_count
        )
        constraints = [build_budget(spec), SquaredChangePenalty(TUNED.squared_change_weight)]
        features = build_pixel_branch(spec, constraints, np.random.default_rng(settings.seed))
        upstream, objective = FixedNetwork(task.output_count), TargetScoreObjective(task, critic)
        return TrainingComponents(features, create_teacher_branch(), upstream, objective, 0)

    def build_optimizers() -> list[keras.Optimizer]:
        rate = PolynomialDecay(TUNED.converter_rates[0], step_count, TUNED.converter_rates[1])
        return [ScheduledAdam(rate, *TUNED.converter_betas, clipnorm=1.0), Adam(), Adam()]

    return Recipe(
        step_count=step_count,
        steps_per_epoch=TUNED.steps_per_epoch,
        batch_size=TUNED.batch_size,
        build_components=build_components,
        build_optimizers=build_optimizers,
        use_xla=bool(tf.config.list_logical_devices("GPU")),
    )
