"""Algorithm 1 of Sohn, Lin and Song, as printed."""

import keras
import numpy as np

from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.layers.networks import apply_residual_blocks
from keras_fairpre.tabular.affine_gumbel import AffineGumbel
from keras_fairpre.tabular.recipes import TableRecipe
from keras_fairpre.tabular.spec import TableSpec
from keras_fairpre.training.components import (
    ConversionBranch,
    TrainingComponents,
    create_teacher_branch,
)
from keras_fairpre.training.paper import PaperHyperparameters, get_critic_width

TUNED = PaperHyperparameters(batch_size=500, pass_count=400)
_FEATURE_BUDGET = 0.1  # the middle one of the paper's three for Adult
_TEMPERATURE = 0.5


def create_paper_recipe(spec: TableSpec) -> TableRecipe:
    """Residual networks, a neural critic, hinge budgets and a fixed fairness weight."""
    return TableRecipe(
        step_count=TUNED.count_steps(spec),
        steps_per_epoch=TUNED.steps_per_epoch,
        batch_size=TUNED.batch_size,
        build_components=lambda: _build_components(spec),
        build_optimizers=TUNED.build_optimizers,
        estimate_labels=lambda evaluator: {},
    )


def _build_components(spec: TableSpec) -> TrainingComponents:
    settings, schema, output_count = spec.settings, spec.schema, spec.task.output_count
    rng, constants = np.random.default_rng(settings.seed), spec.constants

    def build_network(
        role: str, input_width: int, output_width: int, is_zero: bool = False
    ) -> keras.Model:
        size = constants.hidden_width, constants.residual_block_count, TUNED.dropout
        widths = input_width, output_width
        return spec.build_network(
            role, widths, lambda x: apply_residual_blocks(x, *size, rng), None if is_zero else rng
        )

    def build_converter(role: str, inputs: LevelEncoding, outputs: LevelEncoding) -> AffineGumbel:
        # From a random start, a head saturates on its commonest category, where no gradient is left.
        network = build_network(role, inputs.width, outputs.width, is_zero=True)
        heads = settings.distance, _TEMPERATURE, constants.paper_keep_logit
        return AffineGumbel(inputs, outputs, network, *heads)

    objective = TUNED.build_objective(spec, build_network("critic", get_critic_width(spec), 1))
    features, labels = spec.create_unchanged_branch(), create_teacher_branch()
    if schema.mutable_names:
        converter = build_converter("converter", spec.input_encoding, spec.mutable_encoding)
        budget = [TUNED.build_budget(spec.get_change_limits(_FEATURE_BUDGET))]
        features = ConversionBranch("features", converter, budget, spec.assemble_features)
    if settings.max_label_change:
        encodings = spec.create_encoding(schema.columns), spec.create_encoding([schema.target])
        converter = build_converter("label", *encodings)
        budget = [TUNED.build_budget([settings.max_label_change])]
        labels = ConversionBranch("labels", converter, budget, converter.assemble_labels)
    upstream = build_network("upstream", spec.get_upstream_width(features.converter), output_count)
    return TrainingComponents(features, labels, upstream, objective, warmup_steps=0)
