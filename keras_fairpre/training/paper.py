"""What the paper's presets for tables and for images share."""

from dataclasses import dataclass

import keras

from keras_fairpre.training.components import ModelSpec
from keras_fairpre.training.constraints import HingeBudget
from keras_fairpre.training.critics import CriticConfig, NeuralCritic
from keras_fairpre.training.objectives import FixedUpstreamObjective
from keras_fairpre.training.rate_tracker import SelectionRateTracker
from keras_fairpre.training.updates import DualUpdateConfig


@dataclass(frozen=True, kw_only=True)
class PaperHyperparameters:
    """The paper's numbers, and then those that it does not state."""

    batch_size: int
    pass_count: int
    fairness_weight: float = 10.0
    min_step_count: int = 2000
    steps_per_epoch: int = 500
    learning_rate: float = 1e-3
    dual_rate: float = 0.1
    dropout: float = 0.1
    loss_power: float = 0.7

    def count_steps(self, spec: ModelSpec) -> int:
        """The setting `steps`, or the paper's number of passes."""
        step_count = self.pass_count * int(spec.subgroup_counts.sum()) // self.batch_size
        return spec.settings.steps or max(self.min_step_count, step_count)

    def build_optimizers(self) -> list[keras.Optimizer]:
        """Adam with β1 = 0, for the converters, the upstream model and the critic."""
        return [keras.optimizers.Adam(self.learning_rate, 0.0) for _ in range(3)]

    def build_budget(self, limits: list[float]) -> HingeBudget:
        """A budget on the mean distances."""
        return HingeBudget(limits, DualUpdateConfig(self.dual_rate))

    def build_objective(self, spec: ModelSpec, critic: keras.Model) -> FixedUpstreamObjective:
        """The objective, around the network `critic`, whose input width is `get_critic_width`."""
        counts, weight = spec.subgroup_counts, spec.settings.fairness_weight
        tracker = SelectionRateTracker(counts, spec.task.output_count, CriticConfig.tally_rates)
        weight = self.fairness_weight if weight is None else weight
        return FixedUpstreamObjective(
            spec.task, NeuralCritic(tracker, critic, weight), self.loss_power
        )


def get_critic_width(spec: ModelSpec) -> int:
    """The neural critic reads the predictions, the group and the stratum."""
    return spec.task.output_count + sum(spec.subgroup_counts.shape)
