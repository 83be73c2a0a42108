"""The `audit` and `sweep` commands."""

from argparse import Namespace

from keras_fairpre.auditing.auditor import audit
from keras_fairpre.cli.file_flags import get_read_options
from keras_fairpre.cli.logging_setup import import_tensorflow
from keras_fairpre.cli.program import EXIT_MISSED, EXIT_SUCCESS, print_status
from keras_fairpre.cli.setting_flags import (
    build_settings,
    format_flags,
    get_flag_settings,
    import_downstream_model,
)
from keras_fairpre.errors import InputError
from keras_fairpre.io.image_manifest import ImageManifest
from keras_fairpre.io.output import (
    Output,
    require_distinct_paths,
    require_writable_path,
    stage_outputs,
)
from keras_fairpre.io.reading import read_sample, read_table
from keras_fairpre.loading import load
from keras_fairpre.serialization.check_result import MISSED
from keras_fairpre.serialization.model_directory import ModelDirectory
from keras_fairpre.settings import Settings
from keras_fairpre.sweeping import PAGE_FILE, sweep


def run_audit(arguments: Namespace) -> int:
    """Audit a model directory, or another tool's converted files."""
    options, is_external = get_flag_settings(arguments), bool(arguments.converted)
    if (arguments.model is None) != is_external or ("target" in options) != is_external:
        raise InputError(
            "Give either DIR TRAIN TEST, or TRAIN TEST with --converted, --target and --sensitive."
        )
    paths = [arguments.train, arguments.test, *(arguments.converted or [])]
    model = None if is_external else load(arguments.model)
    if model is not None and not isinstance(model, ModelDirectory):
        raise InputError(f"DIR must be the output of a fit. Received: {str(arguments.model)!r}")
    require_distinct_paths(arguments.out, arguments.json)
    outputs = [Output(out, arguments.overwrite) for out in (arguments.out, arguments.json) if out]
    input_paths = [*paths, *(model.files if model else [])]
    for output in outputs:
        require_writable_path(output.path, arguments.overwrite, input_paths)
    if model and model.kind == "image":
        manifest_options = (arguments.images, arguments.image_column, get_read_options(arguments))
        train, test, *converted = (ImageManifest(p, *manifest_options).to_frame() for p in paths)
        options |= {} if arguments.seeds is None else {"seeds": arguments.seeds}
        import_tensorflow()
    else:
        reading = get_read_options(arguments)
        if model:
            reading = reading.use_schema(model.schema, model.settings)
        else:
            reading = reading.use_settings(Settings.from_values(**options))
        train, test, *converted = (read_table(path, reading) for path in paths)
    print_status("Training the downstream models...")
    options |= {name: getattr(arguments, name) for name in ("cutoff", "positive", "sample_rows")}
    options["estimators"] = "paper" if arguments.paper_models else None
    options["downstream_model"] = import_downstream_model(arguments.downstream_model)
    report = audit(model or converted, train, test, **options)
    with stage_outputs(outputs) as drafts:
        report.save(drafts[0])
        if arguments.json:
            report.save(drafts[1], format="json")
    print(f"{report}\nThe report is {arguments.out}.")
    return EXIT_MISSED if report.verdict == MISSED else EXIT_SUCCESS


def run_sweep(arguments: Namespace) -> int:
    """Fit and compare a converter for each value of one setting."""
    settings = build_settings(arguments)
    table, _ = read_sample(
        arguments.train, settings.seed, get_read_options(arguments).use_settings(settings)
    )

    def start_candidate(name: str) -> None:
        import_tensorflow()
        print_status(f"Fitting {name}...")

    options = settings.to_dict() | {"values": arguments.values, "overwrite": arguments.overwrite}
    options["downstream_model"] = import_downstream_model(arguments.downstream_model)
    setting_name = arguments.vary.replace("-", "_")
    result = sweep(table, arguments.out, vary=setting_name, progress=start_candidate, **options)
    print(f"{format_flags(result)}\nThe candidates are in {arguments.out}, beside {PAGE_FILE}.")
    return EXIT_SUCCESS if result.results["recommended"] else EXIT_MISSED
