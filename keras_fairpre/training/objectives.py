"""The two levels of the problem: the upstream model's loss, and the converter's."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import tensorflow as tf

from keras_fairpre.layers.prebuilt_layer import PrebuiltLayer
from keras_fairpre.training.batches import Batch
from keras_fairpre.training.critics import NeuralCritic, ThresholdCritic
from keras_fairpre.training.tasks import Task
from keras_fairpre.training.updates import apply_gradients, average_over_replicas


@dataclass(frozen=True)
class ObjectiveConfig:
    """The tuned numbers of the objectives that differentiate through retraining."""

    damping: float = 0.003  # keeps the adjoint finite where a score is near 0 or 1
    residual_weight: float = 4.0  # of the upstream head that estimates the adjoint
    certain_variance: float = 0.002  # a label with less counts as certain
    certain_exposure_weight: float = 0.18  # of revealing the group where the label is certain
    exposure_weight: float = 0.0  # of revealing the group in any row
    halfway_weight: float = 0.1  # the fairness weight that puts the target halfway to parity
    ridge: float = 0.05  # of the Hessian's mean eigenvalue, as weight decay would add
    newton_rate: float = 0.03  # the weight of one batch in the Hessian and the gradient


class Objective[Critic: ThresholdCritic | NeuralCritic](PrebuiltLayer):
    """A pair of scalar losses.

    Both take a batch, its converted `labels`, and the upstream network's `outputs`, whose first
    columns are the task's logits.
    """

    def __init__(self, task: Task, critic: Critic) -> None:
        super().__init__("objective")
        self.task, self.critic = task, critic

    def compute_inner_loss(self, batch: Batch, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """The upstream network's loss. It holds no fairness term."""
        return tf.reduce_mean(self.task.compute_loss(labels, outputs[:, : self.task.output_count]))

    def compute_outer_loss(self, batch: Batch, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """The converter's loss, without its constraints."""
        raise NotImplementedError

    def train_critic(
        self, batch: Batch, run_upstream: Callable[[], tf.Tensor], optimizer: keras.Optimizer
    ) -> None:
        """Take one gradient step in the critic's weights, if it has any."""


def compute_retraining_term(
    task: Task, gradient: tf.Tensor, labels: tf.Tensor, logits: tf.Tensor, damping: float
) -> tf.Tensor:
    """The term, of shape [rows], that differentiates the outer loss through retraining.

    `gradient` is the outer loss's mean gradient in the logits, given the converted row. The term
    is zero on average; its gradient is the effect of the retrained model's response.
    """
    adjoint = gradient / task.compute_curvature(logits, damping)
    return tf.reduce_sum(adjoint * (labels - task.predict(logits)), 1)


class BilevelObjective(Objective[ThresholdCritic]):
    """Scores a converter by the model that would be trained afresh on its output.

    Beside its logits, the upstream network estimates how far a converted row's label lies from its
    target, and which subgroup the row belongs to. Together they give the adjoint.
    """

    def __init__(self, task: Task, critic: ThresholdCritic, config: ObjectiveConfig) -> None:
        super().__init__(task, critic)
        self.config = config
        self.head_widths = [task.output_count, task.output_count, critic.tracker.subgroup_count]

    def compute_inner_loss(self, batch: Batch, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        logits, residuals, subgroup_logits = tf.split(outputs, self.head_widths, 1)
        errors = tf.reduce_sum(tf.square(residuals - (labels - self._blend_target(batch))), 1)
        membership = tf.one_hot(batch["subgroup"], self.head_widths[2])
        subgroup_loss = -tf.reduce_sum(membership * tf.nn.log_softmax(subgroup_logits), 1)
        task_loss = self.task.compute_loss(labels, logits)
        return tf.reduce_mean(task_loss + self.config.residual_weight * errors + subgroup_loss)

    def compute_outer_loss(self, batch: Batch, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        task, critic = self.task, self.critic
        logits, residuals, subgroup_logits = tf.split(outputs, self.head_widths, 1)
        with tf.GradientTape() as tape:
            tape.watch(logits)
            scores = task.compute_scores(logits)
            expected_penalty = critic.compute_penalty(scores, tf.nn.softmax(subgroup_logits))
        gradient = residuals + tape.gradient(expected_penalty, logits)
        membership = tf.one_hot(batch["subgroup"], self.head_widths[2])
        return tf.reduce_mean(
            task.compute_loss(self._blend_target(batch), logits)
            + critic.compute_penalty(task.compute_scores(logits), membership)
            + self._compute_exposure(logits, subgroup_logits, membership)
            + compute_retraining_term(task, gradient, labels, logits, self.config.damping)
        )

    def _compute_exposure(
        self, logits: tf.Tensor, subgroup_logits: tf.Tensor, membership: tf.Tensor
    ) -> tf.Tensor:
        """Where the label is certain, models rank rows by noise, so the group must not show."""
        config, variance = self.config, self.config.certain_variance
        certainty = tf.reduce_mean(variance / self.task.compute_curvature(logits, variance), 1) ** 2
        by_stratum = tf.nn.log_softmax(
            tf.reshape(subgroup_logits, [-1, *self.critic.tracker.subgroup_shape])
        )
        likelihood = tf.reduce_sum(membership * tf.reshape(by_stratum, tf.shape(membership)), 1)
        weight = config.certain_exposure_weight * tf.stop_gradient(certainty)
        return (config.exposure_weight + weight) * likelihood

    def _blend_target(self, batch: Batch) -> tf.Tensor:
        """The teacher's score, moved toward the fair one as fairness gains weight."""
        weight = tf.stop_gradient(self.critic.fairness_weight)
        share = weight / (weight + self.config.halfway_weight)
        return batch["teacher"] + share * (batch["fair"] - batch["teacher"])


class LastLayerObjective(Objective[ThresholdCritic]):
    """The bilevel objective for a deep network, which can respond only with the features it has.

    The upstream network returns its logits, then its last `feature_count` features. The adjoint is
    exact for retraining the last layer. `is_retrained` is False for a fixed upstream model.
    """

    def __init__(
        self,
        task: Task,
        critic: ThresholdCritic,
        config: ObjectiveConfig,
        feature_count: int,
        is_retrained: bool,
    ) -> None:
        super().__init__(task, critic)
        self.config, self._response_weight = config, float(is_retrained)
        self.hessian = self.add_state("hessian", [feature_count + 1, feature_count + 1])
        self.gradient = self.add_state("gradient", [feature_count + 1, task.output_count])

    def compute_outer_loss(self, batch: Batch, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        task = self.task
        logits, features = outputs[:, : task.output_count], outputs[:, task.output_count :]
        features = tf.concat([features, tf.ones_like(logits[:, :1])], 1)
        membership = tf.one_hot(batch["subgroup"], self.critic.tracker.subgroup_count)
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = task.compute_loss(batch["fair"], logits)
            loss += self.critic.compute_penalty(task.compute_scores(logits), membership)
        adjoint = features @ self._compute_newton_step(
            features, logits, tape.gradient(loss, logits)
        )
        response = tf.reduce_sum(adjoint * (labels - task.predict(logits)), 1)
        return tf.reduce_mean(loss + self._response_weight * response)

    def _compute_newton_step(
        self, features: tf.Tensor, logits: tf.Tensor, gradient: tf.Tensor
    ) -> tf.Tensor:
        """The last layer's inverse Hessian times the outer gradient, both as running means."""
        config, size = self.config, self.hessian.shape[0]
        curvature = self.task.compute_curvature(logits, config.damping)
        weighted = tf.reduce_mean(curvature, 1, keepdims=True) * features
        scaled = tf.transpose(features) / tf.cast(tf.shape(features)[0], "float32")
        for mean, value in ((self.hessian, weighted), (self.gradient, gradient)):
            mean.assign_add(config.newton_rate * (average_over_replicas(scaled @ value) - mean))
        ridge = (config.ridge * tf.linalg.trace(self.hessian) / size + 1e-8) * tf.eye(size)
        return tf.stop_gradient(tf.linalg.solve(self.hessian + ridge, self.gradient))


class TargetScoreObjective(Objective[ThresholdCritic]):
    """For a network that is never retrained: its logits must equal the batch's "target"."""

    def compute_outer_loss(self, batch: Batch, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(outputs - batch["target"]))


class FixedUpstreamObjective(Objective[NeuralCritic]):
    """The paper's objective: the converter's step treats the upstream model as fixed."""

    def __init__(self, task: Task, critic: NeuralCritic, loss_power: float) -> None:
        super().__init__(task, critic)
        self._loss_power = loss_power

    def compute_inner_loss(self, batch: Batch, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self.task.compute_robust_loss(labels, outputs, self._loss_power))

    def compute_outer_loss(self, batch: Batch, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        penalty = self.critic.fairness_weight * self._estimate_dependence(batch, outputs)
        return self.compute_inner_loss(batch, labels, outputs) + penalty

    def train_critic(
        self, batch: Batch, run_upstream: Callable[[], tf.Tensor], optimizer: keras.Optimizer
    ) -> None:
        outputs = run_upstream()
        with tf.GradientTape() as tape:
            loss = -self._estimate_dependence(batch, outputs)
        apply_gradients(optimizer, tape, loss, self.critic.trainable_weights)

    def _estimate_dependence(self, batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
        predictions = self.task.predict(outputs)
        return self.critic.estimate_dependence(predictions, batch["subgroup"], batch["key"])
