"""The `adjust fit` and `adjust apply` commands."""

from argparse import Namespace

import numpy as np
import pandas as pd

from keras_fairpre.adjuster.estimator import BarycenterAdjuster
from keras_fairpre.adjuster.inputs import validate_scores
from keras_fairpre.cli.file_flags import get_read_options
from keras_fairpre.cli.program import EXIT_SUCCESS
from keras_fairpre.cli.setting_flags import combine_named_numbers
from keras_fairpre.errors import InputError, require_columns
from keras_fairpre.io.output import ADJUSTER_INDEX, require_writable_path, stage_output
from keras_fairpre.io.reading import read_table
from keras_fairpre.io.writing import rewrite_table
from keras_fairpre.metrics import gap, impact_ratio, unfairness
from keras_fairpre.schema import normalize_column_names


def run_fit(arguments: Namespace) -> int:
    """Fit an adjuster on a file of scores, and print their unfairness after each step."""
    require_writable_path(arguments.out, arguments.overwrite, [arguments.scores], is_directory=True)
    names = [arguments.score, *arguments.sensitive, arguments.id, arguments.weight]
    reading = get_read_options(arguments).use_columns(
        [arguments.score, arguments.weight], arguments.sensitive
    )
    table = read_table(arguments.scores, reading)
    table = _match_columns(table, names, "named on the command line")
    epsilon = combine_named_numbers("epsilon", arguments.epsilon) if arguments.epsilon else 0.0
    keys = ("composition", "seed", "min_impact_ratio", "min_selection_rate", "positive")
    options = {key: getattr(arguments, key) for key in keys}
    adjuster = BarycenterAdjuster(epsilon=epsilon, **options)
    scores = validate_scores(table[arguments.score])
    groups = table[list(dict.fromkeys(arguments.sensitive))]
    adjuster.fit(scores, sensitive_features=groups, sample_weight=table.get(arguments.weight))
    adjuster.score_column_, adjuster.id_column_ = arguments.score, arguments.id
    steps = adjuster.transform_steps(scores, sensitive_features=groups, ids=table.get(arguments.id))
    summary = _format_steps(adjuster, steps, groups)
    adjuster.save(arguments.out, arguments.overwrite)
    print(
        "Unfairness by attribute, and the gap and the impact ratio across intersections, on the fitted scores:"
    )
    print(f"{summary}\nSaved the adjuster in {arguments.out}.")
    return EXIT_SUCCESS


def run_apply(arguments: Namespace) -> int:
    """Stream a file, adding a column of adjusted scores."""
    adjuster = BarycenterAdjuster.load(arguments.model)
    input_paths = [arguments.model / ADJUSTER_INDEX, arguments.scores]
    require_writable_path(arguments.out, arguments.overwrite, input_paths)
    if arguments.epsilon:
        epsilon = combine_named_numbers("epsilon", arguments.epsilon)
        adjuster.set_params(epsilon=epsilon, min_impact_ratio=None)
    score_column = arguments.score or adjuster.score_column_
    id_column = arguments.id or adjuster.id_column_
    if score_column is None:
        raise InputError("This adjuster was fitted in Python; name the score column with --score.")
    attributes, new_column = adjuster.attributes_.names, f"adjusted_{score_column}"

    def adjust_chunk(chunk: pd.DataFrame) -> pd.DataFrame:
        rows = _match_columns(chunk, [score_column, id_column, *attributes], "an adjuster input")
        if new_column in chunk.columns:
            raise InputError(f"The file already has a column {new_column!r}; rename or remove it.")
        groups, ids = rows[attributes], rows.get(id_column)
        adjusted = transform_chunk(rows[score_column], sensitive_features=groups, ids=ids)
        return pd.concat(
            [chunk, pd.Series(np.asarray(adjusted), chunk.index, name=new_column)], axis=1
        )

    reading = get_read_options(arguments).use_columns([score_column], attributes)
    # The output is committed only after the whole file is validated.
    with (
        stage_output(arguments.out, arguments.overwrite) as draft,
        adjuster.transform_chunks() as transform_chunk,
    ):
        rewrite_table(arguments.scores, draft, adjust_chunk, reading)
    return EXIT_SUCCESS


def _match_columns(table: pd.DataFrame, names: list[str | None], role: str) -> pd.DataFrame:
    """Normalize the column names of `table`, and require each of `names` that is not None."""
    required = list(filter(None, names))
    table = normalize_column_names(table, required)
    require_columns(required, table.columns, role)
    return table


def _format_steps(adjuster: BarycenterAdjuster, steps: pd.DataFrame, groups: pd.DataFrame) -> str:
    """Tabulate the unfairness and the gap of each column of `steps`."""
    attributes = adjuster.attributes_
    code_matrix, group_ids = attributes.encode_rows(attributes.select_columns(groups))
    codes = pd.DataFrame(code_matrix, columns=attributes.names)
    signs = adjuster.get_selected_signs()
    step_scores = steps.to_numpy().T
    rows = [unfairness(scores, sensitive_features=codes) for scores in step_scores]
    summary = pd.DataFrame(rows, ["original", *(f"after {name}" for name in steps.columns[1:])])
    summary["gap"] = [gap(scores, sensitive_features=group_ids) for scores in step_scores]
    summary["impact ratio"] = [
        min(
            impact_ratio(
                sign * scores,
                sensitive_features=group_ids,
                selection_rate=adjuster.min_selection_rate,
            )
            for sign in signs
        )
        for scores in step_scores
    ]
    return summary.to_string(float_format="{:.4g}".format)
