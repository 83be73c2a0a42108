"""The sequentially fair mechanism, as a scikit-learn estimator."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import JsonValue
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from keras_fairpre.adjuster import inputs, steps
from keras_fairpre.adjuster.aggregation import compute_intersection_quantiles
from keras_fairpre.adjuster.scale import ScoreScale
from keras_fairpre.adjuster.storage import AdjusterRecord
from keras_fairpre.adjuster.validation import BatchValidator
from keras_fairpre.errors import InputError, format_values
from keras_fairpre.io.output import ADJUSTER_INDEX, StrPath, stage_output
from keras_fairpre.metrics.barycenter import QUANTILE_COUNT, split_rows
from keras_fairpre.metrics.gaps import TableLike, require_aligned_rows
from keras_fairpre.schema import parse_weights
from keras_fairpre.serialization.checksums import add_checksum
from keras_fairpre.serialization.versions import FORMAT_VERSION
from keras_fairpre.settings import require_number

_MAX_TIED_SHARE = 0.05  # a tie this large can leave a gap of half its size
_MAX_QUANTILES = 1_001_000  # of all intersections; with 5,000 of those, a step in rank is 0.5%


class BarycenterAdjuster(BaseEstimator):
    """Moves scores to the Wasserstein barycenter of the groups, one sensitive attribute at a time.

    Every parameter but `n_quantiles` can be changed with `set_params`, without a new fit.

    Args:
        epsilon: The share of unfairness to keep, from 0 to 1: one number, or one by attribute.
        min_impact_ratio: In place of `epsilon`: keeps the largest share of unfairness at which the
            fitted intersections' selection rates have at least this ratio.
        min_selection_rate: The ratio is held when this share of rows is selected, or more.
        positive: "high" or "low": the end of the score that is selected. None holds both.
        order: The attributes' names, in the order in which they are corrected.
        composition: "joint" is fair across intersections. "marginal" corrects each attribute by
            itself, which is fair only if the attributes are independent.
        hold_mean: {attribute: value}. Shifts all scores so that this group's mean is preserved.
        n_quantiles: The number of quantiles stored for each intersection, up to a million in all.
        seed: Seeds the hash of the ids that split tied scores.

    Attributes:
        attributes_: The attributes' values and their fitted intersections.
        shares_: Each intersection's share of the fitted rows, of shape [intersections].
        quantiles_: The fitted scores' quantiles, of shape [intersections, n_quantiles].
        scale_: The thresholds that detect scores on another scale.
    """

    score_column_: str | None = None  # the command line stores its column names in these
    id_column_: str | None = None
    _step_cache: tuple[object, list[np.ndarray]]  # the latest options, and their step tables

    def __init__(
        self,
        *,
        epsilon: float | Mapping[str, float] = 0.0,
        min_impact_ratio: float | None = None,
        min_selection_rate: float = 0.1,
        positive: Literal["high", "low"] | None = None,
        order: Sequence[str] | None = None,
        composition: Literal["joint", "marginal"] = "joint",
        hold_mean: Mapping[str, object] | None = None,
        n_quantiles: int = QUANTILE_COUNT,
        seed: int = 0,
    ) -> None:
        self.epsilon = epsilon
        self.min_impact_ratio = min_impact_ratio
        self.min_selection_rate = min_selection_rate
        self.positive = positive
        self.order = order
        self.composition = composition
        self.hold_mean = hold_mean
        self.n_quantiles = n_quantiles
        self.seed = seed

    def fit(
        self,
        scores: ArrayLike,
        y: ArrayLike | None = None,
        *,
        sensitive_features: TableLike,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Estimate the quantiles of each intersection's scores.

        Args:
            scores: Shape [rows], for rows that the scoring model did not train on.
            y: Ignored.
            sensitive_features: Shape [rows] or [rows, attributes].
            sample_weight: Non-negative weights, of shape [rows]. Rows of weight 0 are ignored.

        Returns:
            The adjuster.
        """
        require_aligned_rows(scores, sensitive_features, sample_weight)
        if self.n_quantiles < 2:
            raise InputError(f"n_quantiles must be at least 2. Received: {self.n_quantiles!r}")
        values, frame = (
            inputs.validate_scores(scores),
            inputs.to_attribute_frame(sensitive_features),
        )
        weights = None if sample_weight is None else parse_weights(sample_weight, "`sample_weight`")
        if weights is not None:
            values, frame, weights = values[weights > 0], frame[weights > 0], weights[weights > 0]
        attributes, row_intersections = inputs.Attributes.from_frame(frame)
        # Rare groups stay out of the parents' quantiles too, where subtraction would expose them.
        is_stored = row_intersections >= 0
        values, row_intersections = values[is_stored], row_intersections[is_stored]
        weights = None if weights is None else weights[is_stored]
        quantile_count = min(self.n_quantiles, _MAX_QUANTILES // len(attributes.intersections))
        quantiles = compute_intersection_quantiles(
            values, weights, row_intersections, attributes.intersections, quantile_count
        )
        total_weight = len(values) if weights is None else weights.sum()
        self._set_state(
            attributes, np.bincount(row_intersections, weights) / total_weight, quantiles
        )
        self.compute_step_tables()  # validates the parameters
        return self

    def transform(
        self, scores: ArrayLike, *, sensitive_features: TableLike, ids: ArrayLike | None = None
    ) -> np.ndarray:
        """Adjust scores.

        Args:
            scores: Shape [rows].
            sensitive_features: Shape [rows] or [rows, attributes]. Named columns match by name.
            ids: Row ids that split ties, of shape [rows]. Without them, tied scores stay tied.

        Returns:
            The adjusted scores, of shape [rows].

        Raises:
            InputError: If the scores are on another scale than in the fit, or a group is unknown.
        """
        return self._apply_steps(self.compute_step_tables()[-1:], scores, sensitive_features, ids)[
            -1
        ]

    @contextmanager
    def transform_chunks(self) -> Iterator[Callable[..., np.ndarray]]:
        """Yield a `transform` for the chunks of a batch, which is validated as a whole on exit."""
        tables = self.compute_step_tables()[-1:]
        validator = BatchValidator(self.attributes_, self.scale_)

        def transform_chunk(
            scores: ArrayLike, *, sensitive_features: TableLike, ids: ArrayLike | None = None
        ) -> np.ndarray:
            return self._apply_steps(tables, scores, sensitive_features, ids, validator)[-1]

        yield transform_chunk
        validator.validate_batch()

    def fit_transform(
        self,
        scores: ArrayLike,
        y: ArrayLike | None = None,
        *,
        sensitive_features: TableLike,
        sample_weight: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> np.ndarray:
        """Call `fit` and then `transform` with their arguments, and return the adjusted scores."""
        self.fit(scores, sensitive_features=sensitive_features, sample_weight=sample_weight)
        return self.transform(scores, sensitive_features=sensitive_features, ids=ids)

    def transform_steps(
        self, scores: ArrayLike, *, sensitive_features: TableLike, ids: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Adjust scores as `transform` does, and keep the result of each step.

        Returns:
            Shape [rows, 1 + attributes]: the column "original", then one named after each step's
            attribute.
        """
        columns = self._apply_steps(self.compute_step_tables(), scores, sensitive_features, ids)
        names = [self.attributes_.names[attribute] for attribute in self._resolve_order()]
        index = scores.index if isinstance(scores, pd.Series) else None
        return pd.DataFrame(np.column_stack(columns), index, ["original", *names])

    def compute_step_tables(self) -> list[np.ndarray]:
        """Return the quantiles [intersections, n_quantiles] after each step. Don't modify them."""
        check_is_fitted(self)
        if (composition := self.composition) not in ("joint", "marginal"):
            raise InputError(
                f"`composition` must be 'joint' or 'marginal'. Received: {composition=}"
            )
        options = self._resolve_order(), self._resolve_epsilons(), composition == "marginal"
        cached_options, tables = self._step_cache
        if (options, goal := self._resolve_ratio_goal()) != cached_options:
            state = self.quantiles_, self.shares_, self.attributes_.intersections
            if goal is None:
                tables = steps.compute_step_tables(*state, *options)
            else:
                tables = steps.compute_partial_repair(*state, options[0], options[2], goal)
            self._step_cache = (options, goal), tables
        if not self.hold_mean:
            return tables
        mean_losses = np.trapezoid(self.quantiles_ - tables[-1], dx=1 / (tables[-1].shape[1] - 1))
        held_shares = self.shares_ * self.attributes_.match_intersections(self.hold_mean)
        return [*tables[:-1], tables[-1] + np.average(mean_losses, weights=held_shares)]

    def get_selected_signs(self) -> tuple[int, ...]:
        """Return 1 if the highest scores may be selected, and -1 if the lowest may."""
        if (positive := self.positive) not in (None, "high", "low"):
            raise InputError(f"`positive` must be 'high' or 'low'. Received: {positive=}")
        return {None: (1, -1), "high": (1,), "low": (-1,)}[positive]

    def to_dict(self) -> dict[str, JsonValue]:
        """Return the fitted adjuster as JSON values."""
        check_is_fitted(self)
        return AdjusterRecord(
            format_version=FORMAT_VERSION,
            parameters=json.loads(json.dumps(self.get_params(), default=lambda v: v.tolist())),
            attributes=self.attributes_,
            shares=self.shares_.tolist(),
            quantiles=self.quantiles_.tolist(),
            score_column=self.score_column_,
            id_column=self.id_column_,
        ).to_dict()

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        """Write the directory `path`, for `keras_fairpre.load` and `fairpre adjust apply`."""
        with stage_output(path, overwrite) as directory:
            directory.mkdir()
            text = json.dumps(add_checksum(self.to_dict()))
            (directory / ADJUSTER_INDEX).write_text(text, "utf-8")

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Return the adjuster that `save` wrote to the directory `path`."""
        try:
            record = AdjusterRecord.read(path)
            adjuster = cls().set_params(**record.parameters)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{str(path)!r} is not an adjuster directory, or is damaged "
                f"({type(error).__name__}: {error}); restore {ADJUSTER_INDEX} or fit it again."
            ) from error
        adjuster._set_state(record.attributes, np.array(record.shares), np.array(record.quantiles))
        adjuster.score_column_, adjuster.id_column_ = record.score_column, record.id_column
        return adjuster

    def export(self, path: StrPath, format: str = "onnx", overwrite: bool = False) -> None:
        """Write `path` in the `format` "onnx" or "tf_saved_model". This imports TensorFlow."""
        from keras_fairpre.adjuster.export import export_adjuster  # noqa: PLC0415

        export_adjuster(self, path, format, overwrite)

    def _set_state(
        self, attributes: inputs.Attributes, shares: np.ndarray, quantiles: np.ndarray
    ) -> None:
        self.attributes_, self.shares_, self.quantiles_ = attributes, shares, quantiles
        rare_share = sum(attributes.rare_value_shares) + attributes.rare_intersection_share
        self.scale_ = ScoreScale.from_quantiles(quantiles, shares, rare_share)
        self._step_cache = None, []

    def _apply_steps(
        self,
        tables: list[np.ndarray],
        scores: ArrayLike,
        sensitive_features: TableLike,
        ids: ArrayLike | None,
        shared_validator: BatchValidator | None = None,
    ) -> list[np.ndarray]:
        """Return the input scores, and the scores under each of `tables`."""
        require_aligned_rows(scores, sensitive_features, ids)
        attributes, values = self.attributes_, inputs.validate_scores(scores)
        frame = attributes.select_columns(sensitive_features)
        codes, row_intersections = attributes.encode_rows(frame)
        validator = shared_validator or BatchValidator(attributes, self.scale_)
        validator.add_chunk(values, frame, codes, row_intersections)
        if shared_validator is None:
            validator.validate_batch()
        tables = [self.quantiles_, *tables]
        if (is_rare := row_intersections < 0).any():
            rare_groups, rare_indices = np.unique(codes[is_rare], axis=0, return_inverse=True)
            row_intersections[is_rare] = len(self.quantiles_) + rare_indices.ravel()
            arguments = self.shares_, attributes.intersections, rare_groups
            tables = [steps.append_rare_groups(table, *arguments) for table in tables]
        if ids is None:
            self._warn_about_ties()
            tie_breakers = np.full(len(values), steps.MIDPOINT)
        else:
            tie_breakers = inputs.compute_tie_breakers(ids, self.seed)
        results = np.empty((len(tables) - 1, len(values)))
        for index, rows in enumerate(split_rows(row_intersections)):
            source, *targets = (table[index] for table in tables)
            results[:, rows] = steps.transport_scores(
                values[rows], source, targets, tie_breakers[rows]
            )
        low, high = self.scale_.output_range
        is_in_range = (values >= low) & (values <= high)
        return [values, *np.where(is_in_range, results.clip(low, high), results)]

    def _warn_about_ties(self) -> None:
        tie_size = max(np.unique(row, return_counts=True)[1].max() for row in self.quantiles_)
        share = (tie_size - 1) / self.quantiles_.shape[1]
        if share > _MAX_TIED_SHARE and min(self._resolve_epsilons()) < 1:
            warnings.warn(
                f"{share:.0%} of one group's scores are tied, which can leave a gap of that size; "
                "give each row an id to split ties.",
                stacklevel=4,
            )

    def _resolve_order(self) -> list[int]:
        names = self.attributes_.names
        order = names if self.order is None else [str(name) for name in self.order]
        if sorted(order) != sorted(names):
            raise InputError(
                f"`order` must name each of {format_values(names)} once. Received: {order=}"
            )
        return [names.index(name) for name in order]

    def _resolve_ratio_goal(self) -> steps.RatioGoal | None:
        if not self.min_impact_ratio:
            return None
        require_number("min_impact_ratio", self.min_impact_ratio, 0, 0.99)
        require_number("min_selection_rate", self.min_selection_rate, 0.01, 0.9)
        if any(self._resolve_epsilons()):
            raise InputError(
                f"Give `min_impact_ratio` or `epsilon`, not both. Received: {self.epsilon!r}"
            )
        return steps.RatioGoal(
            self.min_impact_ratio, self.min_selection_rate, self.get_selected_signs()
        )

    def _resolve_epsilons(self) -> list[float]:
        names, epsilon = self.attributes_.names, self.epsilon
        mapping = epsilon if isinstance(epsilon, Mapping) else dict.fromkeys(names, epsilon)
        by_name = {str(name): value for name, value in mapping.items()}
        if by_name.keys() - names:
            raise InputError(
                f"`epsilon` may name only {format_values(names)}. Received: {epsilon=}"
            )
        if not all(
            isinstance(v, int | float | np.number) and 0 <= v <= 1 for v in by_name.values()
        ):
            raise InputError(f"Each value of `epsilon` must be in [0, 1]. Received: {epsilon=}")
        return [float(by_name.get(name, 0)) for name in names]
