"""The audit's answer, in plain words."""

from keras_fairpre.auditing.impact import Results, describe_impact, flag_impact
from keras_fairpre.serialization.check_result import MET, MISSED, TOO_FEW_ROWS, ImpactRatio

_HEADLINES = {
    MET: "The goal is met for {}.",
    MISSED: "The goal is missed for {}.",
    TOO_FEW_ROWS: "There are too few rows to judge {}.",
}


def build_verdict(results: Results, costs: list[str]) -> Results:
    """The lead model's `result`, a `headline`, `warnings` and the `costs`."""
    old, new, lead = results["original"], results["converted"], results["lead"]
    gap, accuracy, goal = results["gap_key"], results["accuracy_key"], results["max_gap"]
    before, after = old["mean"][gap], new["mean"][gap]
    margin = new["mean"]["intervals"][gap][1] - after

    given = results["conditions"]
    flags = {}
    if after > max(before + margin, goal):
        flags["worse"] = "Conversion made things worse: the gap is wider than before."
    elif after > goal + margin and after > before - margin:
        flags["no_effect"] = "Conversion did nothing for fairness: the gap is as wide as before."
    if excess := new.get("engineered", {}).get("excess"):  # an image audit has no such model
        flags["engineered"] = (
            f"Feature engineering widens the gap between {' and '.join(excess['between'])}: "
            f"{excess['gap']:.1%}, against {excess['lead_gap']:.1%} for {lead}. "
            "Check whether changed cells can be recognised by their digits, repeats or time of day."
        )
    return {
        "result": new["models"][lead]["verdict"],
        "headline": _format_headline(new["models"]),
        "summary": (
            f"The largest difference in selection rate between groups"
            f"{', given ' + ' and '.join(given) + ',' if given else ''} went from {before:.1%} to "
            f"{after:.1%} on average; the goal is {goal:.1%}, give or take sampling noise. "
            f"{results['measure']} went from {old['mean'][accuracy]:.3f} to {new['mean'][accuracy]:.3f}."
            f"{_describe_lead_gap(results)}{_describe_other_goals(results)}"
        ),
        "worst_cases": [
            f"Worst {name}: {cases[0]['text']}"
            for key, name in {"segments": "segment", "subsets": "subset of columns tried"}.items()
            if (cases := results.get(key))  # an image has no columns
        ],
        "impact": describe_impact(results),
        "flags": flags | flag_impact(results),
        "costs": costs,
    }


def _format_headline(models: Results) -> str:
    """One sentence for each verdict. The lead model is the first, and so is its verdict."""
    names_by_verdict: dict[str, list[str]] = {}
    for name, model in models.items():
        names_by_verdict.setdefault(model["verdict"], []).append(name)
    if len(names_by_verdict) == 1 < len(models):
        return _HEADLINES[next(iter(names_by_verdict))].format(f"all {len(models)} models")
    return " ".join(_HEADLINES[v].format(", ".join(names)) for v, names in names_by_verdict.items())


def _describe_lead_gap(results: Results) -> str:
    """The lead model's gaps with their pairs, since a mean over models has no single pair."""
    lead, gap_key = results["lead"], results["gap_key"]
    models = [results[variant]["models"][lead] for variant in ("original", "converted")]
    if not all(model[results["pair_key"]] for model in models):
        return ""
    before, after = (
        f"{model[gap_key]:.1%} (between {' and '.join(model[results['pair_key']])})"
        for model in models
    )
    return f" For {lead}, the gap went from {before} to {after}."


def _describe_other_goals(results: Results) -> str:
    """The lead model's impact ratio and overall gap, where they have a goal."""
    old, new = (
        results[variant]["models"][results["lead"]] for variant in ("original", "converted")
    )
    text = ""
    if (goal := results["min_impact_ratio"]) and (ratio := new["lowest_ratio"]):
        text += (
            f" Its lowest impact ratio went from {old['impact_ratio']:.2f} to "
            f"{ImpactRatio(**ratio)}; the goal is {goal:g}."
        )
    if goal := results["max_overall_gap"]:
        text += (
            f" Its overall gap went from {old['overall_gap']:.1%} to {new['overall_gap']:.1%}; "
            f"the goal is {goal:.1%}."
        )
    return text


def describe_other_gap(results: Results) -> str:
    """What became of the gap that the criterion does not ask about."""
    other = "gap_y" if results["gap_key"] == "gap" else "gap"
    before, after = (results[variant]["mean"][other] for variant in ("original", "converted"))
    where = (
        "Among people with the same true label"
        if other == "gap_y"
        else "Over everyone, whatever their label"
    )
    known = before == before and after == after  # NaN where a group lacks a label
    return f"{where}, the gap {f'went from {before:.1%} to {after:.1%}' if known else 'can not be estimated'}."


def describe_table_costs(results: Results) -> list[str]:
    """What the gain costs in a table's audit."""
    costs = [describe_other_gap(results)]
    costs += [
        f"By {name}, which is watched, the models' mean gap among its frequent values went from "
        f"{gaps['original']:.1%} to {gaps['converted']:.1%}."
        for name, gaps in results["watched"].items()
    ]
    precisions = [
        (row["group"], row["original"]["precision"], row["converted"]["precision"])
        for row in results["groups"][-1]["groups"]
        if row["converted"]
    ]
    if fallen := [(name, old, new) for name, old, new in precisions if new < old]:
        name, old, new = min(fallen, key=lambda item: item[2] - item[1])
        costs.append(
            f"For {name}, the share of selections that are right fell from {old:.0%} to {new:.0%}."
        )
    changes = results["changes"]
    labels = f", and {changes['labels']:.1%} of training labels" if changes["labels"] else ""
    costs.append(
        f"{changes['cells']:.1%} of cells changed, in {changes['rows']:.0%} of rows{labels}."
    )
    costs += filter(None, [changes["weights"]])
    lost = results["outcomes"]["decisions"]["lost_by_edit"]
    if lost[name := max(lost, key=lost.__getitem__)]:
        costs.append(
            f"{lost[name]:.1%} of {name} are not selected, but would be on their true values."
        )
    if results["chance"] and changes["cells"]:
        costs.append(
            f"{results['chance']['another_draw']:.1%} of decisions would flip with another random draw."
        )
    return costs
