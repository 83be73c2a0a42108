"""Say what kept a table's converter from its goal, and which of the owner's rules costs most."""

from collections.abc import Iterator, Mapping
from copy import copy

import numpy as np

from keras_fairpre.errors import format_values
from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.metrics.barycenter import compute_fair_scores
from keras_fairpre.schema import (
    Column,
    ColumnRule,
    get_lattices,
    make_comparable,
    parse_group_limits,
)
from keras_fairpre.settings import Settings

_PROBE_ROWS, _PROBE_LEVELS, _PROBE_COLUMNS = 600, 20, 40  # of the trial moves that price the rules
_COLUMN_RULES = ("freeze", "watch", "only_up", "only_down", "max_step", "never_between")
STOPPED_EARLY = "training stopped early (let it run all its epochs)"


def diagnose_miss(
    evaluator: DownstreamEvaluator,
    by_column: dict[str, float],
    labels_changed: float,
    stopped_early: bool,
) -> list[str]:
    """Each with its cure."""
    schema, settings = evaluator.schema, evaluator.settings
    causes = [STOPPED_EARLY] if stopped_early else []
    if schema.mutable_names and (relaxed := dict(_iterate_relaxed_settings(settings, by_column))):
        estimate_feasibility = _FeasibilityEstimator(evaluator, relaxed)
        gains = {
            rule: estimate_feasibility(candidate) - estimate_feasibility(settings)
            for rule, candidate in relaxed.items()
        }
        if gains[costliest := max(gains, key=gains.__getitem__)] > 0:
            causes.append(f"the rule that costs most, {costliest} (loosen it)")
    for link in schema.links:
        if not link.is_mutable:
            names = format_values([column.name for column in link.columns], 4)
            causes.append(f"{names} are linked and can't move together (name one in `unlink`)")
    tied = [name for name in schema.monotone_names if name not in schema.mutable_names]
    if tied := [name for name in tied if settings.get_change_limit(name) != 0]:
        causes.append(
            f"{format_values(tied)} is monotone and related to other columns, so none of them "
            "changes (list them in `unrelated`)"
        )
    if settings.mutable_columns or settings.max_changed_columns:
        name = "mutable_columns" if settings.mutable_columns else "max_changed_columns"
        causes.append(f"the limit on columns (loosen `{name}`)")
    if settings.max_label_change and labels_changed >= 0.8 * settings.max_label_change:
        causes.append("the limit on labels (raise `max_label_change`)")
    if settings.id is None and schema.mutable_names:
        inputs = np.nan_to_num(evaluator.train[:20_000].to_converter_input())
        shares = np.unique(inputs, axis=0, return_counts=True)[1] / len(inputs)
        if (shares**2).sum() > 1 / 500:
            causes.append("many rows are identical, and so convert alike (name an `id` column)")
    if causes:
        return causes
    if schema.tilt:
        return [
            "a model that doesn't read the group got no nearer (compare the modes in a sweep with "
            "`vary` set to 'mode', or loosen the goals)"
        ]
    if settings.blind and not settings.max_label_change:
        return [
            "without the group, changes to features don't reach the goal (set `reweight`, or allow "
            "some `max_label_change`; neither needs the group at decision time)"
        ]
    can_adjust = settings.get_criterion().equalizes_rates and not (settings.blind or schema.within)
    cures = ["adjust the trained model's scores as well, with `fairpre adjust`"] * can_adjust
    if not settings.max_label_change:  # labels work best where features can't hide the group
        cures.append(
            "convert labels instead: set `max_feature_change` to 0, and allow some `max_label_change`"
        )
    cure = f" ({'; or '.join(cures)})" if cures else ""
    return [f"no limit that you set; no plausible changes that reach the goal were found{cure}"]


def _iterate_relaxed_settings(
    settings: Settings, changed: dict[str, float]
) -> Iterator[tuple[str, Settings]]:
    """Each rule's name, and the settings without it. A budget counts only if it was used up."""
    for name in (*_COLUMN_RULES, "max_feature_change", "max_group_change", "max_row_changes"):
        value = getattr(settings, name)
        keys = value if isinstance(value, Mapping | tuple) else [] if value is None else [None]
        for key in keys:
            if name == "max_feature_change":
                limits = {n: settings.get_change_limit(n) for n in ([key] if key else changed)}
                if not any(
                    v is not None and (key or v) and changed[n] >= 0.8 * v
                    for n, v in limits.items()
                ):
                    continue
            remainder: object = None
            if isinstance(value, Mapping):
                remainder = {other: item for other, item in value.items() if other != key}
            elif isinstance(value, tuple):
                remainder = tuple(other for other in value if other != key)
            setattr(relaxed := copy(settings), name, remainder)
            yield f"`{name}`" + (f" on {key!r}" if key else ""), relaxed


class _FeasibilityEstimator:
    """Estimates how much of the way to fair scores the moves that some settings allow can go.

    It tries single moves on a boosting model, which takes a second where a refit would take many.
    """

    def __init__(self, evaluator: DownstreamEvaluator, relaxed: Mapping[str, Settings]) -> None:
        schema, self.rows = evaluator.schema, evaluator.train[:_PROBE_ROWS]
        named = {c.name for c in schema.features if any(repr(c.name) in rule for rule in relaxed)}
        ranked = sorted(schema.features, key=lambda column: column.name not in named)
        self.schema = schema
        self.columns = [c for c in ranked if c.name in (*named, *schema.mutable_names)][
            :_PROBE_COLUMNS
        ]
        self.levels = [_get_frequent_levels(column) for column in self.columns]
        probes = []
        for column, levels in zip(self.columns, self.levels, strict=True):
            for values in (column.replacement_values[level - 1] for level in levels):
                probes.append(self.rows.replace_values({column.name: values[len(values) // 2]}))
        scores = evaluator.train_and_score(evaluator.train, self.rows.concat(*probes))[
            :, -1
        ].reshape(-1, len(self.rows))
        ranks = np.searchsorted(np.sort(scores[0]), scores) / len(self.rows)
        stratum = self.rows.get_compared_strata(evaluator.settings.get_criterion())
        fair = compute_fair_scores(ranks[:1].T, self.rows.groups, stratum)[:, 0]
        self.required_shifts = np.abs(fair - ranks[0])
        gains = np.clip(np.sign(fair - ranks[0]) * (ranks[1:] - ranks[0]), 0, None)
        self.gains = np.split(gains.T, np.cumsum([len(levels) for levels in self.levels])[:-1], 1)

    def __call__(self, settings: Settings) -> float:
        schema, best = self.schema, []
        for column, levels, gains in zip(self.columns, self.levels, self.gains, strict=True):
            slots = get_lattices(column, column)[levels]
            old = make_comparable(self.rows.get_values(column.name)[:, None])
            gain = (
                gains * ~ColumnRule.from_settings(column, settings).is_forbidden(old, slots)
            ).max(1, initial=0)
            limit = settings.get_change_limit(column.name)
            gain = _keep_largest_gains(gain, 1 if limit is None else limit)
            for group in parse_group_limits(schema.groups, settings):
                level = group.column.get_levels(self.rows.get_values(group.column.name))
                gain[group.level_mask[level]] = _keep_largest_gains(
                    gain[group.level_mask[level]], group.max_share
                )
            best.append(gain)
        total = -np.sort(-np.array(best), 0)[: settings.max_row_changes].sum(0)
        # Moves are seldom all usable, so a row's need is met only gradually.
        return float(
            (self.required_shifts * total / (total + 2 * self.required_shifts + 1e-9)).mean()
        )


def _get_frequent_levels(column: Column) -> list[int]:
    shares = np.array(column.shares) * column.destination_mask
    return [level for level in np.argsort(-shares)[:_PROBE_LEVELS] if shares[level]]


def _keep_largest_gains(gain: np.ndarray, share: float) -> np.ndarray:
    return np.where(np.argsort(np.argsort(-gain)) < share * len(gain), gain, 0)
