"""The phases of an image fit: the contract, the steps, the limits and the check."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from keras_fairpre.errors import InputError
from keras_fairpre.evaluation.check import build_check_result
from keras_fairpre.evaluation.miss_diagnosis import STOPPED_EARLY
from keras_fairpre.images import decision_recipe, decision_shift, downstream_model
from keras_fairpre.images.downstream_model import create_scorer
from keras_fairpre.images.evaluator import ImageEvaluator
from keras_fairpre.images.mean_alignment import MeanAlignment, align_mean_images
from keras_fairpre.images.pixels import compute_pixel_change
from keras_fairpre.images.recipe import TUNED, hold_near_offsets
from keras_fairpre.images.settings import ImageSettings
from keras_fairpre.images.spec import ImageSpec, choose_constants
from keras_fairpre.metrics.barycenter import compute_fair_scores
from keras_fairpre.serialization.check_result import CheckResult
from keras_fairpre.serialization.release_note import DECISION_CONTRACT
from keras_fairpre.training import batches
from keras_fairpre.training.fitting import Fit, Schedule

if TYPE_CHECKING:
    from keras_fairpre.images.model import ImageConverter

_MAX_MEASURED_IMAGES = 2000  # enough for the mean change


class ImageFit(Fit["ImageConverter", ImageEvaluator]):
    """Trains a teacher and, unless `is_resuming`, chooses the contract and builds the components."""

    def __init__(self, model: ImageConverter, evaluator: ImageEvaluator, is_resuming: bool) -> None:
        super().__init__(model, evaluator)
        self._targets: np.ndarray | None = None  # the guide's fair logits
        settings, layout = model.settings, (evaluator.schema, evaluator.subgroup_counts)
        constants = choose_constants(
            settings, evaluator.train_images.shape[1:], len(evaluator.train)
        )
        spec = model.spec if is_resuming else ImageSpec(settings, *layout, constants, {})
        evaluator.train_teacher(spec, model.downstream_model)
        is_decided = settings.contract == "decision" or model.downstream_model is not None
        may_align = settings.allows_decision_contract and not is_decided
        alignment = align_mean_images(evaluator) if may_align else None
        if not is_resuming:
            model.build_from_spec(
                *layout, replace(constants, contract=self._choose_contract(alignment))
            )
            # The teacher's scores for its own rows hide a gap in errors, but not one in rates.
            can_tell = settings.has_goal and settings.get_criterion().equalizes_rates
            model.is_identity = can_tell and evaluator.meets_goals(
                evaluator.train_logits, evaluator.train
            )
        if self.needs_training and model.contract == "decision":
            self._prepare_guide()
        elif self.needs_training and not is_resuming:
            self._pretrain_upstream()
        if alignment and alignment.is_enough:
            hold_near_offsets(model.components, alignment.offsets, is_resuming)
            model.train_function = None  # it would hold earlier offsets

    @property
    def needs_training(self) -> bool:
        return not self.model.is_identity and bool(self.model.settings.max_feature_change)

    def _choose_contract(self, alignment: MeanAlignment | None) -> str:
        model, evaluator = self.model, self.evaluator
        settings = model.settings
        if model.downstream_model is not None:
            if settings.contract == "all" or not settings.allows_decision_contract:
                raise InputError(
                    "A deployed `downstream_model` is not retrained, so it needs a goal, and only pixels "
                    "may change: omit `contract`, `max_label_change`, `fairness_weight` and `frozen_upstream`."
                )
            return "decision"
        if settings.contract != "auto" or alignment is None:
            return "decision" if settings.contract == "decision" else "all"
        gap = alignment.remaining_gap
        self.trade_off = (
            f"Estimated before training: changing all images alike leaves a gap near {gap:.2f}."
        )
        evaluator.notes.append(self.trade_off)
        return "all" if alignment.is_enough else "decision"

    def _prepare_guide(self) -> None:
        """Give the step a network to train against: the deployed one, or one that the check won't use."""
        model, evaluator = self.model, self.evaluator
        guide, logits, task = evaluator.teacher, evaluator.train_logits, model.spec.task
        if model.downstream_model is None:
            tuned, rng = decision_recipe.TUNED, np.random.default_rng([model.settings.seed, 1])
            guide = downstream_model.build_network(model.spec, rng)
            data = evaluator.train_images, batches.encode_labels(evaluator.train)
            downstream_model.train_network(
                guide, *data, task, rng, tuned.guide_epochs, tuned.guide_augmentation
            )
            logits = create_scorer(guide, task)(evaluator.train_images)
        model.components.upstream.compute_logits = lambda pixels: guide(pixels, training=False)
        model.train_function = model.test_function = None  # they would call an earlier guide
        self._targets = decision_shift.compute_fair_logits(logits, evaluator.train, evaluator)

    def _pretrain_upstream(self) -> None:
        model, evaluator = self.model, self.evaluator
        upstream, is_frozen = model.components.upstream, model.settings.frozen_upstream
        if model.settings.preset == "paper" and not is_frozen:
            return
        data = evaluator.train_images, batches.encode_labels(evaluator.train)
        epoch_count = downstream_model.EPOCH_COUNT if is_frozen else TUNED.pretraining_epochs
        upstream.trainable, rng = True, np.random.default_rng(model.settings.seed)
        downstream_model.train_network(upstream, *data, model.spec.task, rng, epoch_count)
        upstream.trainable = not is_frozen

    def _build_arrays(self) -> batches.Arrays:
        model, evaluator = self.model, self.evaluator
        rows, criterion = evaluator.train, model.settings.get_criterion()
        teacher = model.spec.decode_predictions(evaluator.train_logits)
        fair = compute_fair_scores(teacher, rows.groups, rows.get_compared_strata(criterion))
        arrays = batches.build_arrays(rows, criterion, teacher=teacher, fair=fair)
        if (targets := self._targets) is not None:
            arrays["target"] = targets.astype("float32")
        return arrays | {"image": evaluator.train_images, "groups": rows.to_converter_input()}

    def run_check(self, schedule: Schedule) -> CheckResult:
        model, evaluator = self.model, self.evaluator
        stopped_early = self.is_incomplete
        components, decode, rows = model.components, model.spec.decode_predictions, evaluator.train
        if self.needs_training and model.contract == "decision":
            self._calibrate_strength()
        sample = evaluator.train_images[:_MAX_MEASURED_IMAGES]
        changes = compute_pixel_change(sample, model.convert_encoded(sample, rows[: len(sample)]))
        changes *= model.get_pixel_converter().enforce_limit(
            changes.mean(), model.settings.max_feature_change
        )
        held_out = model.convert_encoded(evaluator.held_out_images, evaluator.held_out)
        before = after = decode(evaluator.held_out_logits)
        upstream = None
        if model.is_identity:
            evaluator.notes.append("The training images meet the goals, so nothing is changed.")
        elif model.contract == "decision":
            after = decode(evaluator.compute_logits(held_out))
            evaluator.notes.append(DECISION_CONTRACT)
        else:
            train = model.convert_encoded(evaluator.train_images, rows)
            if components.labels.converter:
                rows = evaluator.fit_label_converter(components.labels.converter, train)
            after = decode(evaluator.train_and_compute_logits(train, rows, held_out))
        if self.needs_training:
            upstream = evaluator.fairness.compute_metrics(
                decode(create_scorer(components.upstream, model.spec.task)(held_out))
            )
        return build_check_result(
            evaluator,
            evaluator.fairness,
            before,
            after,
            np.r_[compute_pixel_change(evaluator.held_out_images, held_out), changes],
            lambda: (
                [STOPPED_EARLY] * stopped_early
                + _diagnose_miss(model.settings, model.contract, stopped_early)
            ),
            model="deployed network"
            if model.downstream_model
            else f"ResNet18 of width {model.spec.constants.width // 2}",
            upstream=upstream,
            labels_changed=float((rows.target != evaluator.train.target).mean()),
        )

    def _calibrate_strength(self) -> None:
        """Another network follows the shift only in part, so scale it by the teacher's response."""
        model, evaluator = self.model, self.evaluator
        indices, fairness = decision_shift.select_balanced_rows(evaluator.train, evaluator)
        allowance, images = model.get_pixel_converter().allowance, evaluator.train_images[indices]

        def score_images(strength: float) -> np.ndarray:
            allowance.assign(strength)
            return evaluator.compute_logits(model.convert_encoded(images, fairness.rows))

        allowance.assign(
            decision_shift.choose_strength(score_images, evaluator.train_logits[indices], fairness)
        )


def _diagnose_miss(settings: ImageSettings, contract: str, stopped_early: bool) -> list[str]:
    if contract == "decision":
        cause = "the limits on pixels, or too few images of a group (raise `max_feature_change`)"
        return [] if stopped_early else [cause]
    if settings.frozen_upstream:
        return ["a new network undoes what fooled the fixed one (turn `frozen_upstream` off)"]
    if not settings.max_label_change:
        return [
            "a network that can see the group learns its rate from the labels, whatever the pixels "
            "do (allow some `max_label_change`, or set `contract` to 'decision')"
        ]
    cause = "the limit on labels, or too few images of a group (raise `max_label_change`)"
    return [] if stopped_early else [cause]
