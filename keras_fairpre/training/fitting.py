"""One run of `fit`: its phases, and the state that they share."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import keras

from keras_fairpre.evaluation.split import Split
from keras_fairpre.serialization.check_result import CheckResult
from keras_fairpre.training.batches import Arrays, build_training_dataset
from keras_fairpre.training.callbacks import RaiseOnDivergence
from keras_fairpre.training.stored_model import StoredModel


class Schedule(NamedTuple):
    """The arguments of `fit` that set the length of a run. None uses the recipe's."""

    batch_size: int | None
    epochs: int | None
    steps_per_epoch: int | None
    initial_epoch: int


class Fit[Model: StoredModel, Evaluator: Split]:
    """Trains and checks the built components of `model` on the rows of `evaluator`.

    A subclass prepares the fit in its constructor, and supplies what depends on the kind of data.
    """

    trade_off = ""  # what the goals are estimated to cost

    def __init__(self, model: Model, evaluator: Evaluator) -> None:
        self.model, self.evaluator = model, evaluator

    @property
    def needs_training(self) -> bool:
        """Whether any step has to run."""
        raise NotImplementedError

    @property
    def is_incomplete(self) -> bool:
        """Whether training stopped before the recipe's last step."""
        model = self.model
        return self.needs_training and model.components.completed_steps < model.recipe.step_count

    def train(
        self,
        schedule: Schedule,
        callbacks: Sequence[keras.callbacks.Callback],
        **fit_arguments: object,
    ) -> keras.callbacks.History:
        """Run the steps, without the check."""
        recipe, components = self.model.recipe, self.model.components
        for converter in components.converters.values():
            converter.reset_limits()
        epoch_steps = schedule.steps_per_epoch or min(recipe.steps_per_epoch, recipe.step_count)
        epochs = (
            math.ceil(recipe.step_count / epoch_steps)
            if schedule.epochs is None
            else schedule.epochs
        )
        data = self._build_arrays(), self.evaluator.train.sample_weight
        batch_size, seed = schedule.batch_size or recipe.batch_size, self.model.settings.seed
        return self.model.run_training(
            partial(build_training_dataset, *data, batch_size, seed, components.step),
            epoch_steps,
            epochs=epochs if self.needs_training else 0,
            initial_epoch=schedule.initial_epoch or components.completed_steps // epoch_steps,
            callbacks=[RaiseOnDivergence(), *self._create_callbacks(), *callbacks],
            **fit_arguments,
        )

    def run_check(self, schedule: Schedule) -> CheckResult:
        """Enforce the owner's limits, and score a downstream model on the held-out rows."""
        raise NotImplementedError

    def _build_arrays(self) -> Arrays:
        raise NotImplementedError

    def _create_callbacks(self) -> list[keras.callbacks.Callback]:
        return []
