"""Callbacks that a fit adds to the user's own."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from keras_fairpre.errors import FitError

BACKUP_SECONDS = 30
# Seconds between updates of the progress bar. A log file keeps every update, so it gets fewer.
_TERMINAL_INTERVAL, _LOG_INTERVAL = 0.2, 5

type Logs = dict[str, float] | None
type Scores = tuple[list[np.ndarray], np.ndarray]  # each model's scores, and the rows' subgroups
type Job = Callable[[], Scores]


def has_passed(callback: keras.callbacks.Callback, steps: np.ndarray) -> bool:
    """Whether the epoch that begins now is the first at or after one of `steps`."""
    step = callback.model.components.completed_steps
    return bool(((step - callback.params["steps"] < steps) & (steps <= step)).any())


class Recalibration(keras.callbacks.Callback):
    """Corrects the critic by a downstream model, since the goal is about that model's gap.

    The model trains on a spare core. Its result counts from a fixed step, and no later than the
    epoch's end, so that a fit is repeatable and a checkpoint holds everything.

    Args:
        create_job: Freezes the converter, and returns a function that trains and scores a model.
        start_steps: A job starts with the first epoch at or after each of these.
        delay_steps: Training continues for this many steps before it waits for the job.
    """

    def __init__(
        self, create_job: Callable[[], Job], start_steps: np.ndarray, delay_steps: float
    ) -> None:
        super().__init__()
        self.create_job, self.start_steps, self.delay_steps = create_job, start_steps, delay_steps
        self._future: Future[Scores] | None = None

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if has_passed(self, self.start_steps):
            self._upstream_excess = self.model.components.objective.critic.compute_running_excess()
            executor = ThreadPoolExecutor(1)
            self._future = executor.submit(_run_on_one_core, self.create_job())
            executor.shutdown(wait=False)

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if batch >= self.delay_steps:
            self._apply_result()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._apply_result()

    def _apply_result(self) -> None:
        if self._future is not None:
            critic = self.model.components.objective.critic
            critic.recalibrate(*self._future.result(), self._upstream_excess)
            self._future = None


def _run_on_one_core(job: Job) -> Scores:
    with threadpool_limits(1, "openmp"):
        return job()


class RaiseOnDivergence(keras.callbacks.Callback):
    """Raises a `FitError` at the end of an epoch in which a weight became infinite or NaN."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if not all(np.isfinite(weight).all() for weight in self.model.get_weights()):
            raise FitError(
                f"The fit diverged in epoch {epoch + 1}. Lower `fairness_weight` or the learning "
                "rate, or try another `seed`."
            )


class ThrottledBackup(keras.callbacks.BackupAndRestore):
    """Saves at most every `BACKUP_SECONDS`, so a short fit pays nothing. The caller deletes it."""

    def __init__(self, directory: Path) -> None:
        super().__init__(str(directory), double_checkpoint=True, delete_checkpoint=False)
        self._save_time = time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if time.monotonic() - self._save_time >= BACKUP_SECONDS:
            super().on_epoch_end(epoch, logs)
            self._save_time = time.monotonic()


class ProgressBar(keras.callbacks.Callback):
    """One tqdm bar over all epochs. A fit without steps shows none."""

    bar: tqdm | None = None

    def on_train_begin(self, logs: Logs = None) -> None:
        if step_count := self.params["epochs"] * self.params["steps"]:
            interval = _TERMINAL_INTERVAL if sys.stderr.isatty() else _LOG_INTERVAL
            self.bar = tqdm(desc="Training", total=step_count, unit="step", mininterval=interval)

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        if self.bar is not None:
            self.bar.set_postfix(gap=f"{logs['gap']:.3f}", refresh=False)
            self.bar.update(self.model.components.completed_steps - self.bar.n)

    def on_train_end(self, logs: Logs = None) -> None:
        self.close()

    def close(self) -> None:
        """End the bar's line. Keras does not call `on_train_end` after an exception."""
        if self.bar is not None:
            self.bar.close()
