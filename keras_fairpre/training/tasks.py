"""The supervised task: its loss, and the scores whose gap counts.

Labels and logits have shape [rows, output_count]. A label is a probability, a row of class
probabilities, or a standardised number.
"""

from typing import Protocol

import tensorflow as tf


class Task(Protocol):
    """Every loss is canonical: its gradient in the logits is `predict(logits) - labels`."""

    output_count: int

    def predict(self, logits: tf.Tensor) -> tf.Tensor:
        """The expected label."""

    def compute_loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """The loss, of shape [rows]."""

    def compute_robust_loss(self, labels: tf.Tensor, logits: tf.Tensor, power: float) -> tf.Tensor:
        """The paper's loss, of shape [rows]: for classes, cross-entropy generalised by `power`."""

    def compute_curvature(self, logits: tf.Tensor, damping: float) -> tf.Tensor:
        """The divisor that turns a gradient in the logits into one in the prediction."""

    def compute_scores(self, logits: tf.Tensor) -> tf.Tensor:
        """Unbounded scores that rank rows as the prediction does."""

    def scale_score(self, scores: tf.Tensor) -> tf.Tensor:
        """`scores` on a scale where an error adds about twice its square to the loss."""


class BinaryTask:
    """Two classes, one logit."""

    output_count = 1

    def predict(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits)

    def compute_loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return (tf.nn.softplus(logits) - labels * logits)[:, 0]

    def compute_robust_loss(self, labels: tf.Tensor, logits: tf.Tensor, power: float) -> tf.Tensor:
        labels, logits = tf.concat([1 - labels, labels], 1), tf.concat([0 * logits, logits], 1)
        return MulticlassTask(2).compute_robust_loss(labels, logits, power)

    def compute_curvature(self, logits: tf.Tensor, damping: float) -> tf.Tensor:
        return tf.sigmoid(logits) * tf.sigmoid(-logits) + damping

    def compute_scores(self, logits: tf.Tensor) -> tf.Tensor:
        return logits

    def scale_score(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(scores)


class MulticlassTask:
    """One logit for each class."""

    def __init__(self, class_count: int) -> None:
        self.output_count = class_count

    def predict(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(logits)

    def compute_loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(labels * tf.nn.log_softmax(logits), 1)

    def compute_robust_loss(self, labels: tf.Tensor, logits: tf.Tensor, power: float) -> tf.Tensor:
        return tf.reduce_sum(labels * (1 - tf.exp(power * tf.nn.log_softmax(logits))), 1) / power

    def compute_curvature(self, logits: tf.Tensor, damping: float) -> tf.Tensor:
        return tf.nn.softmax(logits) + damping

    def compute_scores(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.log_softmax(logits) - tf.math.log(1.001 - tf.nn.softmax(logits))

    def scale_score(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(scores)


class RegressionTask:
    """One standardised number, under squared error."""

    output_count = 1

    def predict(self, logits: tf.Tensor) -> tf.Tensor:
        return logits

    def compute_loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return 0.5 * tf.square(logits - labels)[:, 0]

    def compute_robust_loss(self, labels: tf.Tensor, logits: tf.Tensor, power: float) -> tf.Tensor:
        return 2 * self.compute_loss(labels, logits)

    def compute_curvature(self, logits: tf.Tensor, damping: float) -> tf.Tensor:
        return tf.ones_like(logits)

    def compute_scores(self, logits: tf.Tensor) -> tf.Tensor:
        return logits

    def scale_score(self, scores: tf.Tensor) -> tf.Tensor:
        return scores / 2


def create_task(class_count: int) -> Task:
    """The task for `class_count` classes; 0 means regression."""
    if class_count == 0:
        return RegressionTask()
    return BinaryTask() if class_count == 2 else MulticlassTask(class_count)
