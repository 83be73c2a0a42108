"""The one training step, and the loop that runs it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.saving import deserialize_keras_object, serialize_keras_object

from keras_fairpre.errors import InputError
from keras_fairpre.layers.noise import generate_step_keys
from keras_fairpre.layers.precision import use_float32
from keras_fairpre.settings import Settings
from keras_fairpre.training.batches import Batch
from keras_fairpre.training.components import Recipe, TrainingComponents
from keras_fairpre.training.constraints import Sample
from keras_fairpre.training.schedules import ScheduledAdam
from keras_fairpre.training.tasks import Task
from keras_fairpre.training.updates import apply_gradients

OPTIMIZER_NAMES = ("optimizer", "upstream_optimizer", "critic_optimizer")
_STEPS_PER_EXECUTION = 50
_MIN_XLA_STEPS = 2000  # in a shorter fit, compiling takes longer than it saves

type Logs = dict[str, tf.Tensor]
type OptimizerArgument = keras.Optimizer | str | None


@dataclass
class _CompileState:
    """State that Keras must not track."""

    options: dict[str, Any] = field(default_factory=dict)  # the arguments of `compile`
    initial_optimizer_values: dict[str, list[np.ndarray]] = field(default_factory=dict)
    metrics: list[keras.metrics.Metric] = field(default_factory=list)  # the user's


class BilevelModel(keras.Model):
    """Trains converters against an upstream model and a critic, as a `Recipe` says."""

    settings: Settings
    recipe: Recipe
    train_function: Callable[[Iterator[Batch]], Logs] | None
    test_function: Callable[[Iterator[Batch]], Logs] | None

    def __init__(self, name: str | None) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        self._convert_input_args = False  # a column of float64 or of strings stays as it is
        self._components: list[TrainingComponents] = []  # clearing a list untracks its layers
        self._compile_state = _CompileState()

    @property
    def components(self) -> TrainingComponents:
        """The networks, the critic and the constraints."""
        self.require_fitted()
        return self._components[0]

    def require_fitted(self) -> None:
        """Raise an `InputError` if no fit has built the components."""
        if not self._components:
            raise InputError("This converter is not fitted; call fit() first.")

    def train_step(self, batch: Batch) -> Logs:
        """One iteration of Algorithm 1."""
        components, objective = self.components, self.components.objective
        batch = {**batch, "key": self._seed_step(batch)}
        is_active = tf.cast(components.step >= components.warmup_steps, "float32")
        with tf.GradientTape() as tape:
            features = components.features.sample(batch, training=True)
            labels = components.labels.sample(batch, training=True)
            with tape.stop_recording():
                for _ in range(self.settings.inner_steps):
                    self._train_upstream(batch, features.value, labels.value)
            outputs = components.upstream(features.value, training=True)
            with tape.stop_recording():
                scores = objective.task.compute_scores(outputs[:, : objective.task.output_count])
                objective.critic.tracker.update(scores, batch["subgroup"])
                objective.critic.update(is_active)
                components.features.update(features)
                components.labels.update(labels)
            loss = objective.compute_outer_loss(batch, labels.value, outputs)
            penalty = components.features.compute_penalty(features)
            loss += penalty + components.labels.compute_penalty(labels)
            loss *= is_active
        apply_gradients(self.optimizer, tape, loss, self._get_converter_weights())
        components.step.assign_add(1)
        return self._update_metrics(batch, features, labels, outputs)

    def test_step(self, batch: Batch) -> Logs:
        """Score the upstream model on a converted batch."""
        features = self.components.features.sample(batch, training=False)
        labels = self.components.labels.sample(batch, training=False)
        outputs = self.components.upstream(features.value, training=False)
        return self._update_metrics(batch, features, labels, outputs)

    def _train_upstream(self, batch: Batch, features: tf.Tensor, labels: tf.Tensor) -> None:
        upstream, objective = self.components.upstream, self.components.objective
        with tf.GradientTape() as tape:
            loss = objective.compute_inner_loss(batch, labels, upstream(features, training=True))
        apply_gradients(self.upstream_optimizer, tape, loss, upstream.trainable_weights)
        objective.train_critic(
            batch, lambda: upstream(features, training=True), self.critic_optimizer
        )

    def _seed_step(self, batch: Batch) -> tf.Tensor:
        """Seed dropout, and return the rows' keys, from the step: a resumed run is then exact."""
        components, seed = self.components, self.settings.seed
        stored = {id(weight) for weight in components.weights}
        unstored = (variable for variable in components.variables if id(variable) not in stored)
        step = tf.convert_to_tensor(components.step)
        for index, state in enumerate(v for v in unstored if "seed_generator" in v.path):
            stream = tf.constant((seed + 7919 * index) % 2**31, "int64")
            state.assign(tf.cast(tf.stack([stream, 1024 * step]), state.dtype))
        return generate_step_keys(seed, step, tf.shape(batch["subgroup"])[0])

    def _update_metrics(
        self, batch: Batch, features: Sample, labels: Sample, outputs: tf.Tensor
    ) -> Logs:
        means, objective = self.components.means, self.components.objective
        logits = outputs[:, : objective.task.output_count]
        self.components.gap.update_state(objective.task.compute_scores(logits), batch["subgroup"])
        means["task_loss"].update_state(objective.task.compute_loss(batch["label"], logits))
        means["feature_change"].update_state(features.change)
        means["label_change"].update_state(labels.change)
        means["fairness_weight"].update_state(objective.critic.fairness_weight)
        for metric in self._compile_state.metrics:
            metric.update_state(batch["label"], objective.task.predict(logits))
        return self.get_metrics_result()

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        """The upstream model's metrics. They prove nothing about downstream models."""
        if not self._components:
            return []
        return [self.components.gap, *self.components.means.values(), *self._compile_state.metrics]

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns."""
        return ["loss", *(metric.name for metric in self.metrics)]

    def get_metrics_result(self) -> Logs:
        """The metrics, after a `loss` for early stopping that counts any gap above the goal."""
        return self._add_loss(self._get_metric_values())

    def _get_metric_values(self) -> Logs:
        return {metric.name: metric.result() for metric in self.metrics}

    def _add_loss(self, logs: Logs) -> Logs:
        return {"loss": logs["task_loss"] + tf.nn.relu(logs["gap"] - self.settings.max_gap), **logs}

    def compile(
        self,
        optimizer: OptimizerArgument = None,
        upstream_optimizer: OptimizerArgument = None,
        critic_optimizer: OptimizerArgument = None,
        *,
        metrics: Sequence[keras.metrics.Metric | Callable | str] = (),
        run_eagerly: bool = False,
        jit_compile: bool | str = "auto",
        steps_per_execution: int = _STEPS_PER_EXECUTION,
    ) -> None:
        """Configure training. Calling it is optional, and each fit trains copies of the optimizers.

        Args:
            optimizer: For the converters. None uses the recipe's, as for the next two.
            upstream_optimizer: For the upstream model.
            critic_optimizer: For the paper preset's neural critic.
            metrics: Of the upstream model's predictions against the original labels. Three or more
                classes are one-hot, and a numeric target is standardised.
            run_eagerly: As in Keras.
            jit_compile: As in Keras. "auto" uses XLA wherever it is faster.
            steps_per_execution: The most steps to run as one program.
        """
        optimizers = (optimizer, upstream_optimizer, critic_optimizer)
        self._compile_state.options = {
            name: keras.optimizers.serialize(keras.optimizers.get(value))
            for name, value in zip(OPTIMIZER_NAMES, optimizers, strict=True)
            if value is not None
        } | {
            "metrics": [m if isinstance(m, str) else serialize_keras_object(m) for m in metrics],
            "run_eagerly": run_eagerly,
            "jit_compile": jit_compile,
            "steps_per_execution": steps_per_execution,
        }
        if self._components:
            self._compile_components()

    def get_compile_config(self) -> dict[str, Any]:
        """The arguments of `compile`."""
        return {"options": dict(self._compile_state.options)}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """The inverse of `get_compile_config`."""
        options = config["options"]
        self.compile(**options | {"metrics": deserialize_keras_object(options.get("metrics", []))})

    def build_components(self, recipe: Recipe, reuse_graph: bool = False) -> None:
        """Start afresh. `reuse_graph` keeps the compiled step, if only the weights differ."""
        self.recipe = recipe
        if reuse_graph:
            self.components.set_weights(recipe.build_components().get_weights())
            for name, values in self._compile_state.initial_optimizer_values.items():
                getattr(self, name).set_weights(values)
            return
        with self.distribute_strategy.scope():
            self._components.clear()
            self._components.append(recipe.build_components())
        self.built = True
        self._compile_components()

    def set_step(self, step: int) -> None:
        """Continue as if `step` steps were complete."""
        self.components.step.assign(step)
        for name in OPTIMIZER_NAMES:
            getattr(self, name).iterations.assign(step)

    @use_float32()
    def _compile_components(self) -> None:
        state, components = self._compile_state, self.components
        run_eagerly = state.options.get("run_eagerly", False)
        if (jit_compile := state.options.get("jit_compile", "auto")) == "auto":
            is_faster = self.recipe.use_xla and self.recipe.step_count >= _MIN_XLA_STEPS
            jit_compile = is_faster and self.has_one_replica and not run_eagerly
        weights = [self._get_converter_weights(), components.upstream.trainable_weights]
        weights.append(components.objective.critic.trainable_weights)
        with self.distribute_strategy.scope():
            optimizers = [
                keras.optimizers.get(state.options.get(name, default))
                for name, default in zip(
                    OPTIMIZER_NAMES, self.recipe.build_optimizers(), strict=True
                )
            ]
            if isinstance(optimizers[0], ScheduledAdam):
                optimizers[0].get_scale = lambda: components.rate_scale
            state.metrics = [
                _create_metric(m, components.objective.task)
                for m in state.options.get("metrics", [])
            ]
            super().compile(optimizers[0], run_eagerly=run_eagerly, jit_compile=jit_compile)
            for name, optimizer, variables in zip(
                OPTIMIZER_NAMES, optimizers, weights, strict=True
            ):
                setattr(self, name, optimizer)
                optimizer.build(variables)
                state.initial_optimizer_values[name] = [v.numpy() for v in optimizer.variables]

    def _get_converter_weights(self) -> list[keras.Variable]:
        return [w for c in self.components.converters.values() for w in c.trainable_weights]

    def run_training(
        self,
        build_dataset: Callable[[int | None], tf.data.Dataset],
        steps_per_epoch: int,
        **fit_arguments: object,
    ) -> keras.callbacks.History:
        """Run Keras's `fit` on an infinite dataset, built for a block size or for None."""
        limit = self._compile_state.options.get("steps_per_execution", _STEPS_PER_EXECUTION)
        block_size = max(size for size in range(1, limit + 1) if steps_per_epoch % size == 0)
        self.steps_per_execution = block_size if self.has_one_replica else 1
        options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
        options.experimental_distribute.auto_shard_policy = policies.DATA
        options.autotune.enabled = False  # or the end of a fit waits for seconds on its thread
        data = build_dataset(block_size if self.has_one_replica else None).with_options(options)
        try:
            return super().fit(
                data, steps_per_epoch=steps_per_epoch, shuffle=False, **fit_arguments
            )
        finally:
            self.steps_per_execution = 1

    def make_train_function(self, force: bool = False) -> None:
        """Run a block of steps as one XLA program, which halves a small network's time per step.

        Several replicas run one step per call, since Keras's own function fails across workers.
        """
        if self.train_function is not None and not force:
            return

        def run_block(block: Batch) -> None:
            def run_step(index: tf.Tensor) -> list[tf.Tensor]:
                self.train_step({name: values[index] for name, values in block.items()})
                return [index + 1]

            size = block["subgroup"].shape[0]
            tf.while_loop(lambda index: index < size, run_step, [tf.constant(0)])

        def run_replicas(batch: Batch) -> None:
            self.distribute_strategy.run(self.train_step, (batch,))

        run = run_block if self.has_one_replica else run_replicas
        if not self.run_eagerly:
            run = tf.function(run, jit_compile=self.jit_compile, autograph=False)
        get_metric_values = tf.function(self._get_metric_values, autograph=False)

        def train_function(batches: Iterator[Batch]) -> Logs:
            run(next(batches))
            return self._add_loss(get_metric_values())

        self.train_function = train_function

    def make_test_function(self, force: bool = False) -> None:
        """Run one batch per call, whatever the size of a training block."""

        @tf.function(autograph=False, reduce_retracing=True)
        def run_replicas(batch: Batch) -> None:
            self.distribute_strategy.run(self.test_step, (batch,))

        def test_function(batches: Iterator[Batch]) -> Logs:
            for batch in islice(batches, self.steps_per_execution):
                run_replicas(batch)
            return self.get_metrics_result()

        if force or self.test_function is None:
            self.test_function = test_function

    @property
    def has_one_replica(self) -> bool:
        """Whether training runs on one device."""
        return bool(self.distribute_strategy.num_replicas_in_sync == 1)

    def _maybe_symbolic_build(self, *args: object, **kwargs: object) -> None:
        """Everything is built already, and Keras's attempt fails across workers."""


def _create_metric(identifier: str | dict[str, Any], task: Task) -> keras.metrics.Metric:
    """A new metric, from its name or its serialised form."""
    if identifier in ("accuracy", "acc"):
        is_binary = task.output_count == 1
        kind = keras.metrics.BinaryAccuracy if is_binary else keras.metrics.CategoricalAccuracy
        return kind(name=identifier)
    metric = keras.metrics.get(deserialize_keras_object(identifier))
    if isinstance(metric, keras.metrics.Metric):
        return metric
    return keras.metrics.MeanMetricWrapper(metric, name=metric.__name__)
