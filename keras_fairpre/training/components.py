"""The components that a training step runs, and the recipe that names them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.layers.encoding import EncodingConstants
from keras_fairpre.layers.networks import NetworkFactory
from keras_fairpre.layers.prebuilt_layer import PrebuiltLayer
from keras_fairpre.schema import NumberColumn, Schema
from keras_fairpre.settings import Settings
from keras_fairpre.training.batches import Batch
from keras_fairpre.training.constraints import Constraint, Sample
from keras_fairpre.training.objectives import Objective
from keras_fairpre.training.rate_tracker import GapMetric
from keras_fairpre.training.tasks import Task, create_task


class BatchConverter(PrebuiltLayer):
    """Converts the features or the labels of a batch. Its variables are all that inference uses."""

    def __init__(self) -> None:
        super().__init__("converter")

    def sample(self, batch: Batch, training: bool) -> Sample:
        """Convert a batch, differentiably."""
        raise NotImplementedError

    def reset_limits(self) -> None:
        """Undo the scaling that enforced the limits, so that a finished fit resumes exactly."""


class ConversionBranch[Converter: BatchConverter](PrebuiltLayer):
    """A converter for the features or the labels, with its constraints.

    Args:
        name: "features" or "labels".
        converter: None leaves this part of the data unchanged.
        constraints: The penalties on the converter's samples.
        assemble: Turns a batch and its converter's sample, or None, into the upstream model's input.
    """

    def __init__(
        self,
        name: str,
        converter: Converter | None,
        constraints: Sequence[Constraint],
        assemble: Callable[[Batch, tf.Tensor | None], tf.Tensor],
    ) -> None:
        super().__init__(name)
        self.converter, self.constraints, self._assemble = converter, list(constraints), assemble

    def sample(self, batch: Batch, training: bool) -> Sample:
        """This branch's part of a converted batch."""
        if self.converter is None:
            return Sample(self._assemble(batch, None), tf.zeros([1]))
        sample = self.converter.sample(batch, training)
        return sample._replace(value=self._assemble(batch, sample.value))

    def update(self, sample: Sample) -> None:
        """Update the constraints' state."""
        for constraint in self.constraints:
            constraint.update(sample)

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        """The sum of the constraints' penalties."""
        return sum((c.compute_penalty(sample) for c in self.constraints), tf.constant(0.0))


def create_teacher_branch() -> ConversionBranch:
    """Unconverted labels. The teacher's estimate stands for them, since it is less noisy."""
    return ConversionBranch("labels", None, [], lambda batch, _: batch["teacher"])


class TrainingComponents(PrebuiltLayer):
    """Everything that training changes. Only `upstream` learns in the first `warmup_steps`."""

    def __init__(
        self,
        features: ConversionBranch,
        labels: ConversionBranch,
        upstream: keras.Model,
        objective: Objective,
        warmup_steps: int,
    ) -> None:
        super().__init__("components")
        self.features, self.labels, self.upstream = features, labels, upstream
        self.objective, self.warmup_steps = objective, warmup_steps
        self.step = self.add_state("step", [], 0, "int64")
        self.rate_scale = self.add_state("rate_scale", [], 1.0)  # of the converters' learning rate
        self.gap = GapMetric(objective.critic.tracker)
        names = ("task_loss", "feature_change", "label_change", "fairness_weight")
        self.means = {name: keras.metrics.Mean(name=name) for name in names}

    @property
    def converters(self) -> dict[str, BatchConverter]:
        """The converters that exist, by the name of their branch."""
        return {b.name: b.converter for b in (self.features, self.labels) if b.converter}

    @property
    def completed_steps(self) -> int:
        """The value of `step`, outside a compiled function."""
        return int(self.step.numpy())


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """What determines a converter's architecture.

    Attributes:
        subgroup_counts: The training rows of each subgroup, of shape [strata, groups].
        networks: The user's networks by role. They are templates, and are never trained.
    """

    settings: Settings
    schema: Schema
    subgroup_counts: np.ndarray
    constants: EncodingConstants
    networks: Mapping[str, NetworkFactory]

    @cached_property
    def task(self) -> Task:
        """The supervised task that the target defines."""
        return create_task(self.schema.class_count)

    def decode_predictions(self, outputs: tf.Tensor) -> np.ndarray:
        """A network's outputs as probabilities, or in the target's units: [rows, outputs]."""
        means = np.asarray(self.task.predict(outputs[:, : self.task.output_count]))
        target = self.schema.target
        return means * target.scale + target.mean if isinstance(target, NumberColumn) else means


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A way to train a converter: its components, their optimizers, and the schedule."""

    step_count: int
    steps_per_epoch: int
    batch_size: int
    build_components: Callable[[], TrainingComponents]
    # Those of the converters, the upstream model and the critic.
    build_optimizers: Callable[[], Sequence[keras.Optimizer]]
    use_xla: bool = True
