"""The impact ratios of the lead model's decisions, and the four-fifths rule, as text."""

from typing import Any

type Results = dict[str, Any]  # a part of a report, as JSON values

MIN_IMPACT_RATIO = 0.8
_RATIO_NAMES = {"impact_ratio": "selection", "non_selection_impact_ratio": "non-selection"}


def describe_impact(results: Results) -> str:
    """Name the selected class, the groups with the extreme selection rates, and their ratios."""
    groups = _find_worst_groups(results)
    ranked = sorted(groups, key=lambda row: row["converted"]["selection_rate"])
    lowest, highest = ranked[0], ranked[-1]
    low_rate, high_rate = (row["converted"]["selection_rate"] for row in (lowest, highest))
    definition = f"A selection is a prediction that {results['target']} is {results['positive']}."
    if low_rate == high_rate:
        return (
            f"{definition} After conversion {results['lead']} selects {low_rate:.1%} of each group."
        )
    ratios = " and ".join(
        f"{ratio:.3f} for {name}" for name, ratio in _get_lowest_ratios(groups).items()
    )
    # The condition keeps the sentence true when the selected class is adverse, such as a default.
    return (
        f"{definition} After conversion {results['lead']} selects {low_rate:.1%} of {lowest['group']} "
        f"and {high_rate:.1%} of {highest['group']}: the impact ratio is {ratios}. "
        f"If a selection is favourable, {lowest['group']} is at a disadvantage; "
        f"if it is adverse, {highest['group']} is."
    )


def flag_impact(results: Results) -> dict[str, str]:
    """The `four_fifths` flag, if a reported impact ratio is below `MIN_IMPACT_RATIO`."""
    failures = [
        f"{ratio:.3f} for {name}"
        for name, ratio in _get_lowest_ratios(_find_worst_groups(results)).items()
        if ratio < MIN_IMPACT_RATIO
    ]
    if not failures:
        return {}
    return {
        "four_fifths": (
            f"The four-fifths rule fails after conversion: the impact ratio is "
            f"{' and '.join(failures)}, where a selection predicts that {results['target']} is "
            f"{results['positive']}."
        )
    }


def _find_worst_groups(results: Results) -> list[Results]:
    """The measured groups of the table with the lowest ratio. Watched columns have no goal."""
    tables = [
        [row for row in table["groups"] if row["converted"]]
        for table in results["groups"]
        if table["by"] in (*results["sensitive"], "intersections")
    ]
    return min(tables, key=lambda groups: min(_get_lowest_ratios(groups).values(), default=1))


def _get_lowest_ratios(groups: list[Results]) -> dict[str, float]:
    """The lowest ratio at each reported end, after conversion. NaN where every rate is 0."""
    return {
        name: min(row["converted"][key] for row in groups)
        for key, name in _RATIO_NAMES.items()
        if key in groups[0]["converted"]
    }
