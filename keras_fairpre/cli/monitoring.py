"""The `monitor` command."""

from argparse import Namespace

from keras_fairpre.cli.file_flags import get_read_options
from keras_fairpre.cli.program import EXIT_MISSED, EXIT_SUCCESS
from keras_fairpre.cli.setting_flags import format_flags
from keras_fairpre.io.output import (
    Output,
    require_distinct_paths,
    require_writable_path,
    stage_outputs,
)
from keras_fairpre.io.reading import read_table
from keras_fairpre.monitoring import monitor_scores
from keras_fairpre.runtime.metadata import read_metadata
from keras_fairpre.serialization.check_result import MISSED


def run_monitor(arguments: Namespace) -> int:
    """Judge a file of a deployed model's scores or decisions."""
    require_distinct_paths(arguments.out, arguments.json)
    outputs = [
        Output(path, arguments.overwrite) for path in (arguments.out, arguments.json) if path
    ]
    inputs = [arguments.scores, arguments.model, *arguments.model.glob("*")]
    for output in outputs:
        require_writable_path(output.path, arguments.overwrite, inputs)
    model = read_metadata(arguments.model)
    reading = get_read_options(arguments).use_schema(model.schema, model.settings)
    numbers = arguments.score, arguments.time_column, arguments.weight
    table = read_table(arguments.scores, reading.use_columns(numbers, model.settings.sensitive))
    options = {name: getattr(arguments, name) for name in ("score", "time_column", "period")}
    report = monitor_scores(model, table, weight_column=arguments.weight, **options)
    with stage_outputs(outputs) as drafts:
        if arguments.out:
            report.save_chart(drafts[0])
        if arguments.json:
            drafts[-1].write_text(report.to_json(), "utf-8")
    print(format_flags(report))
    return EXIT_MISSED if report.verdict == MISSED else EXIT_SUCCESS
