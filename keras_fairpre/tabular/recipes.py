"""The default recipes for tables: convert features, and any labels; or convert labels alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers import Adam
from keras.optimizers.schedules import PolynomialDecay

from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.evaluation.split import move_to_parity
from keras_fairpre.layers.networks import apply_mlp
from keras_fairpre.schema import count_attributes, parse_group_limits
from keras_fairpre.settings import Settings
from keras_fairpre.tabular import constraints
from keras_fairpre.tabular.keep_or_replace import KeepOrReplace, MoveConfig
from keras_fairpre.tabular.label_tilt import LabelTilt
from keras_fairpre.tabular.move_rules import MoveRules
from keras_fairpre.tabular.quantile_shift import QuantileShift
from keras_fairpre.tabular.spec import TableSpec
from keras_fairpre.training.components import (
    ConversionBranch,
    Recipe,
    TrainingComponents,
    create_teacher_branch,
)
from keras_fairpre.training.constraints import Budget
from keras_fairpre.training.critics import CriticConfig, ThresholdCritic
from keras_fairpre.training.objectives import BilevelObjective, ObjectiveConfig
from keras_fairpre.training.schedules import ScheduledAdam
from keras_fairpre.training.targets import GapTargets
from keras_fairpre.training.updates import DualUpdateConfig


@dataclass(frozen=True, kw_only=True)
class TableRecipe(Recipe):
    """A recipe, with what it takes from downstream models.

    Attributes:
        estimate_labels: Returns the "teacher" and "fair" estimates for the training rows.
        recalibration_steps: Where a downstream model starts to train, to correct the critic.
        recalibration_delay: The steps until its correction counts.
        selection_steps: Where the least important columns stop changing.
        dropped_share: Of the importance, that those columns may hold.
    """

    estimate_labels: Callable[[DownstreamEvaluator], dict[str, np.ndarray]]
    recalibration_steps: tuple[float, ...] = ()
    recalibration_delay: float = 0
    selection_steps: tuple[float, ...] = ()
    dropped_share: float = 0


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """A default recipe's tuned numbers. The fields without a default differ between the two."""

    step_counts: tuple[int, int]  # for a small table, which more would memorise, and a large one
    converter_rates: tuple[float, float]  # the first and the last learning rate
    critic: CriticConfig
    gap_margin: tuple[float, float]  # aims below the goal by this share of it, up to this much
    noise_margin: tuple[float, float]  # if more: the least of these times goal and sampling error
    decay_power: int  # of the converter's learning rate
    exposure_weight: float  # of how well the group can be guessed from a converted row
    upstream_momentum: float
    upstream_weight_decay: float
    recalibration_shares: tuple[float, ...]  # of the fit
    recalibration_delay_share: float
    selection_shares: tuple[float, ...]  # of the fit
    dropped_share: float = 0.13  # of the columns' importance; the others take over their work
    batch_size: int = 256
    rows_per_epoch: int = 3500  # between the two step counts
    steps_per_epoch: int = 500
    max_warmup_steps: int = 200  # the converter needs an upstream model that already predicts
    converter_momentum: float = 0.5  # more would make the two players oscillate
    upstream_rates: tuple[float, float] = (6e-3, 1e-3)
    beta_2: float = 0.99  # adapts within a short fit
    budget_log_change: float = 60  # lets a budget's dual variable settle early in the fit
    max_budget_rate: float = 0.02
    budget_offset: float = 0.02
    blind_exposure_weight: float = 0.2  # blind rows stay unlike, which noisy models turn into a gap
    monotone_exposure_weight: float = 0.6  # or shifts overshoot, until they show the group
    label_change_weight: float = 0.15  # a flip is noise to a forest, so it costs more than a move
    max_growth: float = 1.45  # of a level's frequency, enforced after training
    constraint_config: constraints.ConstraintConfig = constraints.ConstraintConfig()


FEATURE_HYPERPARAMETERS = Hyperparameters(
    step_counts=(2500, 5000),
    converter_rates=(7e-3, 1e-4),
    critic=CriticConfig(initial_weight=0.6, max_log_change=20, relaxation_weight=0.4),
    gap_margin=(0.3, 0.01),  # the converter fits its own rows best
    noise_margin=(0.6, 0.8),  # new rows differ from the training rows by sampling error
    decay_power=2,  # a converter that stays fast keeps ahead of the upstream model, and only fools it
    exposure_weight=0.08,  # a tree discounts a move that shows, and a linear model doesn't
    upstream_momentum=0.7,
    upstream_weight_decay=0.3,  # keeps it to patterns that downstream models can learn
    recalibration_shares=(0.3, 0.5, 0.7, 0.8),
    recalibration_delay_share=0.1,
    selection_shares=(0.3,),
)
# Flipped labels are faint patterns, and act only through the upstream model's learning. That delay
# would make fast fairness weights oscillate.
LABEL_HYPERPARAMETERS = Hyperparameters(
    step_counts=(6000, 6000),
    converter_rates=(4e-3, 1e-4),
    critic=CriticConfig(initial_weight=5, max_log_change=6),
    gap_margin=(0, 0),
    noise_margin=(0, 0),
    decay_power=1,
    exposure_weight=0,
    upstream_momentum=0.9,
    upstream_weight_decay=0.05,
    recalibration_shares=(0.25, 0.41, 0.58, 0.75),
    recalibration_delay_share=0,
    selection_shares=(),
)


def create_feature_recipe(spec: TableSpec) -> TableRecipe:
    """Keep or replace cells, scored through retraining and steered to the goal."""
    builder = _ComponentBuilder(spec, FEATURE_HYPERPARAMETERS)
    # Only independence has a known optimum, and only a converter that reads the group can reach it.
    has_optimum = spec.settings.get_criterion().equalizes_rates and not spec.settings.blind

    def estimate_labels(evaluator: DownstreamEvaluator) -> dict[str, np.ndarray]:
        teacher = evaluator.compute_teacher_scores()
        fair = move_to_parity(teacher, evaluator.train) if has_optimum else teacher
        return {"teacher": teacher, "fair": fair}

    def build_components() -> TrainingComponents:
        features = builder.build_feature_branch()
        has_labels = spec.settings.converts_labels
        labels = builder.build_label_branch() if has_labels else create_teacher_branch()
        components = builder.combine_branches(features, labels)
        features.constraints.append(builder.build_variance_penalty(components))
        return components

    return builder.create_recipe(build_components, estimate_labels)


def create_label_recipe(spec: TableSpec) -> TableRecipe:
    """Change or weight training labels, and leave every feature as it is. A tilt needs no step."""
    builder = _ComponentBuilder(spec, LABEL_HYPERPARAMETERS)
    return builder.create_recipe(
        lambda: builder.combine_branches(
            spec.create_unchanged_branch(), builder.build_label_branch()
        ),
        lambda evaluator: dict.fromkeys(("teacher", "fair"), evaluator.compute_teacher_scores()),
    )


class _ComponentBuilder:
    """Builds the components that the two recipes choose from. Use one for each model."""

    def __init__(self, spec: TableSpec, tuned: Hyperparameters) -> None:
        self.spec, self.tuned, self.rng = spec, tuned, np.random.default_rng(spec.settings.seed)
        epochs = round(spec.subgroup_counts.sum() / tuned.rows_per_epoch)
        default = int(np.clip(epochs * tuned.steps_per_epoch, *tuned.step_counts))
        self.step_count = spec.settings.steps or default
        rate = min(tuned.budget_log_change / self.step_count, tuned.max_budget_rate)
        self.budget_update = DualUpdateConfig(rate, offset=tuned.budget_offset)

    def create_recipe(
        self,
        build_components: Callable[[], TrainingComponents],
        estimate_labels: Callable[[DownstreamEvaluator], dict[str, np.ndarray]],
    ) -> TableRecipe:
        tuned, count = self.tuned, self.step_count
        return TableRecipe(
            step_count=count,
            steps_per_epoch=tuned.steps_per_epoch,
            batch_size=tuned.batch_size,
            build_components=build_components,
            build_optimizers=self.build_optimizers,
            estimate_labels=estimate_labels,
            recalibration_steps=tuple(share * count for share in tuned.recalibration_shares),
            recalibration_delay=tuned.recalibration_delay_share * count,
            selection_steps=tuple(share * count for share in tuned.selection_shares),
            dropped_share=tuned.dropped_share,
        )

    def build_optimizers(self) -> list[keras.Optimizer]:
        tuned, count, decay = self.tuned, self.step_count, self.tuned.upstream_weight_decay
        (first, last), (upstream_first, upstream_last) = tuned.converter_rates, tuned.upstream_rates
        rate = PolynomialDecay(first, count, last, tuned.decay_power)
        upstream_rate = PolynomialDecay(upstream_first, count, upstream_last)
        upstream = Adam(upstream_rate, tuned.upstream_momentum, tuned.beta_2, weight_decay=decay)
        return [ScheduledAdam(rate, tuned.converter_momentum, tuned.beta_2), upstream, Adam()]

    def build_feature_branch(self) -> ConversionBranch:
        spec, constants, config = self.spec, self.spec.constants, self.tuned.constraint_config
        schema, encoding, update = spec.schema, spec.mutable_encoding, self.budget_update
        widths = spec.input_encoding.width, encoding.level_count
        network = self._build_network("converter", widths, constants.hidden_layer_count, None)
        group_limits = parse_group_limits(schema.groups, spec.settings)
        rules = MoveRules(
            encoding,
            schema.moved_columns,
            spec.settings,
            group_limits,
            schema.relations,
            constants.max_quantile_move,
        )
        moves = MoveConfig(constants.keep_odds, constants.max_logit, self.tuned.max_growth, True)
        converter = KeepOrReplace(spec.input_encoding, rules, network, moves)
        if schema.shifted_levels:
            groups = spec.create_encoding(schema.groups.columns)
            sizes = constants.shift_slot_count, constants.shift_rank
            converter.shift = QuantileShift(schema, groups, *sizes)
        cost = constraints.ChangeCost(converter, config)
        dummy_count = sum(len(link.columns) - count_attributes(link) for link in schema.links)
        penalties = [
            Budget(spec.get_change_limits(1.0), update),
            constraints.AdaptiveChangePenalty(
                cost, len(schema.features) - dummy_count, update.rate / 2
            ),
            constraints.FrequencyGrowthConstraint(encoding, config),
            constraints.ImplausiblePairPenalty(
                encoding, spec.immutable_encoding, config, self.step_count
            ),
            *([constraints.GroupBudget(rules, update)] if group_limits else []),
        ]
        return ConversionBranch("features", converter, penalties, spec.assemble_features)

    def build_label_branch(self) -> ConversionBranch:
        spec, constants, target = self.spec, self.spec.constants, self.spec.schema.target
        if spec.schema.tilt:
            return ConversionBranch("labels", LabelTilt(spec), [], lambda batch, labels: labels)
        inputs, outputs = spec.create_encoding(spec.schema.columns), spec.create_encoding([target])
        widths = inputs.width, outputs.level_count
        network = self._build_network("label", widths, constants.label_hidden_layer_count, None)
        moves = MoveConfig(constants.label_keep_odds, constants.max_logit)
        converter = KeepOrReplace(inputs, MoveRules(outputs, [target], Settings()), network, moves)
        cost = constraints.ChangeCost(converter, self.tuned.constraint_config)
        budget = Budget([spec.settings.max_label_change], self.budget_update)
        penalties = [budget, constraints.ChangePenalty(cost, self.tuned.label_change_weight)]
        return ConversionBranch("labels", converter, penalties, converter.assemble_labels)

    def combine_branches(
        self, features: ConversionBranch, labels: ConversionBranch
    ) -> TrainingComponents:
        spec, settings, tuned, count = self.spec, self.spec.settings, self.tuned, self.step_count
        # With more groups, the noise in the largest of their gaps already acts as a margin.
        margin = min(tuned.gap_margin[0] * settings.max_gap, tuned.gap_margin[1])
        counts = spec.subgroup_counts[spec.schema.mask_compared_strata(settings.get_criterion())]
        sampling_error = np.sqrt((1 / counts.sum(0).clip(1)).sum())
        noise_margin = min(
            tuned.noise_margin[0] * settings.max_gap, tuned.noise_margin[1] * sampling_error
        )
        margin = max(margin, noise_margin)
        target_gap = settings.max_gap - margin / (spec.subgroup_counts.shape[1] - 1)
        targets = GapTargets.from_settings(settings, spec.schema, target_gap)
        config = tuned.critic.fix_weight(settings.fairness_weight)
        critic = ThresholdCritic(
            spec.subgroup_counts, spec.task.output_count, targets, config, count
        )
        weight = tuned.blind_exposure_weight if settings.blind else tuned.exposure_weight
        if set(spec.schema.monotone_names) & set(spec.schema.mutable_names):
            weight = tuned.monotone_exposure_weight
        exposure = ObjectiveConfig(exposure_weight=weight)
        objective = BilevelObjective(spec.task, critic, exposure)
        widths = spec.get_upstream_width(features.converter), sum(objective.head_widths)
        upstream = self._build_network(
            "upstream", widths, spec.constants.hidden_layer_count, self.rng
        )
        warmup_steps = min(tuned.max_warmup_steps, count // 10)
        return TrainingComponents(features, labels, upstream, objective, warmup_steps)

    def build_variance_penalty(
        self, components: TrainingComponents
    ) -> constraints.ScoreVariancePenalty:
        task, weight = self.spec.task, self.tuned.constraint_config.score_variance_weight

        def compute_logits(value: tf.Tensor) -> tf.Tensor:
            return components.upstream(value)[:, : task.output_count]

        converter = components.converters["features"]
        return constraints.ScoreVariancePenalty(converter, compute_logits, task, weight)

    def _build_network(
        self,
        role: str,
        widths: tuple[int, int],
        layer_count: int,
        head_rng: np.random.Generator | None,
    ) -> keras.Model:
        width = self.spec.constants.hidden_width
        body = partial(apply_mlp, width=width, layer_count=layer_count, rng=self.rng)
        return self.spec.build_network(role, widths, body, head_rng)
