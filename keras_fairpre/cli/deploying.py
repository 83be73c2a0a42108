"""The `convert`, `check` and `export` commands."""

from argparse import Namespace

import keras_fairpre as kf
from keras_fairpre.cli.file_flags import get_read_options
from keras_fairpre.cli.logging_setup import import_tensorflow
from keras_fairpre.cli.program import EXIT_MISSED, EXIT_SUCCESS, print_status
from keras_fairpre.evaluation.batch_check import check_batch
from keras_fairpre.evaluation.reference_distribution import CONVERTED, TOO_FEW_ROWS
from keras_fairpre.io.options import USER_OPTIONS
from keras_fairpre.io.output import require_distinct_paths, require_writable_path, stage_output
from keras_fairpre.loading import load, load_keras_file
from keras_fairpre.runtime.conversion import should_convert_labels
from keras_fairpre.runtime.metadata import read_metadata
from keras_fairpre.serialization.check_result import MISSED
from keras_fairpre.serialization.model_directory import GRAPH_FILES, ModelDirectory, read_index
from keras_fairpre.serialization.versions import FORMAT_VERSION
from keras_fairpre.tabular.saved_converter import SavedConverter


def run_convert(arguments: Namespace) -> int:
    """Stream a file, or the images that it lists, through a saved converter."""
    index = read_index(arguments.model)
    is_image = arguments.images or index["kind"] == "image"
    converter = (_convert_images if is_image else _convert_table)(arguments, index)
    if converter.check and converter.check.verdict == MISSED:
        print_status("This converter missed its goal when it was fitted.")
    return EXIT_SUCCESS


def run_check(arguments: Namespace) -> int:
    """Test whether a batch is the output of a saved converter."""
    check = check_batch(
        read_metadata(arguments.model), arguments.batch, get_read_options(arguments)
    )
    if check.result == TOO_FEW_ROWS:  # neither a pass nor a failure
        raise kf.InputError(check.reason)
    print(check)
    return EXIT_SUCCESS if check.result == CONVERTED else EXIT_MISSED


def run_export(arguments: Namespace) -> int:
    """Write a saved converter, or an adjuster, as ONNX or a SavedModel."""
    model, is_onnx = load(arguments.model), arguments.format == "onnx"
    input_paths = [arguments.model, *getattr(model, "files", [])]
    options = {k: v for k in ("downstream_model", "feature_names") if (v := getattr(arguments, k))}
    if options and not isinstance(model, ModelDirectory):
        raise kf.InputError("`downstream_model` applies to a converter, not to an adjuster.")
    input_paths += filter(None, [arguments.downstream_model])
    require_writable_path(arguments.out, arguments.overwrite, input_paths, is_directory=not is_onnx)
    # The stored graph was verified when it was saved. An earlier format's accepts unknown groups.
    is_stored = isinstance(model, ModelDirectory) and model.format_version == FORMAT_VERSION
    if is_onnx and is_stored and not options:
        with stage_output(arguments.out, arguments.overwrite) as draft:
            draft.write_bytes(model.read_file(GRAPH_FILES[model.schema.exported_branch]))
        print_status(f"Wrote {arguments.out}.")
        return EXIT_SUCCESS
    import_tensorflow()
    source = load_keras_file(model.keras_file) if isinstance(model, ModelDirectory) else model
    source.export(arguments.out, format=arguments.format, overwrite=arguments.overwrite, **options)
    print_status(f"Wrote {arguments.out}, loaded it back and compared its results.")
    return EXIT_SUCCESS


def _convert_table(arguments: Namespace, index: dict) -> ModelDirectory:
    converter = SavedConverter(arguments.model, index)
    options = {
        key: getattr(arguments, key) for key in ("labels", "log", "overwrite", *USER_OPTIONS)
    }
    print_status(converter.convert_file(arguments.input, arguments.out, **options))
    return converter


def _convert_images(arguments: Namespace, index: dict) -> ModelDirectory:
    from keras_fairpre.io.image_manifest import ImageManifest  # noqa: PLC0415  (imports Pillow)

    converter, convert_labels = kf.SavedImageConverter(arguments.model, index), None
    require_distinct_paths(arguments.out, arguments.log)
    require_writable_path(arguments.out, arguments.overwrite, [arguments.input], is_directory=True)
    manifest_options = (arguments.images, arguments.image_column, get_read_options(arguments))
    manifest = ImageManifest(arguments.input, *manifest_options)
    table = converter.schema.align_column_names(manifest.table)
    if should_convert_labels(converter.settings, table, arguments.labels):
        import_tensorflow()
        convert_labels = load_keras_file(converter.keras_file).convert_labels
    options = {key: getattr(arguments, key) for key in ("labels", "log", "overwrite")}
    converter.convert_files(manifest, arguments.out, relabel=convert_labels, **options)
    height, width, _ = converter.image_shape
    print_status(
        f"Converted {len(manifest.names):,} images, at {width} by {height} pixels. The files are "
        "numbered, and their table keeps only the target; --log maps them to their sources."
    )
    return converter
