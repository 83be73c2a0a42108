"""The `fit` command."""

import shutil
import warnings
from argparse import Namespace
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd

import keras_fairpre as kf
from keras_fairpre.cli.file_flags import get_read_options
from keras_fairpre.cli.logging_setup import import_tensorflow
from keras_fairpre.cli.program import EXIT_MISSED, EXIT_SUCCESS, print_status
from keras_fairpre.cli.setting_flags import build_settings, format_flags, import_downstream_model
from keras_fairpre.errors import require_columns
from keras_fairpre.io.image_manifest import ImageManifest
from keras_fairpre.io.output import require_writable_path
from keras_fairpre.io.reading import read_sample
from keras_fairpre.loading import KerasConverter
from keras_fairpre.schema import normalize_column_names, prepare_table
from keras_fairpre.serialization import model_directory
from keras_fairpre.serialization.check_result import MISSED
from keras_fairpre.tabular.signature import require_exportable_names


def run_fit(arguments: Namespace) -> int:
    """Fit a converter on a file, or on the images that it lists."""
    start_from = kf.SavedConverter(arguments.start_from) if arguments.start_from else None
    settings = build_settings(arguments, start_from.settings if start_from else None)
    input_paths = list(filter(None, [arguments.train, arguments.images, arguments.rules]))
    entries = [model_directory.KERAS_FILE, *model_directory.GRAPH_FILES.values()]
    require_writable_path(
        arguments.out, arguments.overwrite, input_paths, is_directory=True, entries=entries
    )
    if arguments.images:
        manifest_options = (arguments.images, arguments.image_column, get_read_options(arguments))
        manifest = ImageManifest(arguments.train, *manifest_options)
        table = normalize_column_names(manifest.to_frame(), settings.get_column_names())
        required = [settings.target, *settings.sensitive]
        require_columns(required, table.columns, "named on the command line")
    else:
        reading = get_read_options(arguments).use_settings(settings)
        reading = reading.use_schema(start_from.schema, settings) if start_from else reading
        table, row_count = read_sample(arguments.train, settings.seed, reading)
        if row_count > len(table):
            print_status(f"Fitting on a random {len(table):,} of {row_count:,} rows.")
    options = start_from, arguments.downstream_model
    model, backup_directory = train_converter(table, settings, arguments.out, *options)
    model.save_folder(arguments.out, arguments.overwrite)
    shutil.rmtree(backup_directory, ignore_errors=True)
    return report_fit(model, arguments.out)


def train_converter(
    table: pd.DataFrame,
    settings: kf.Settings,
    model_path: Path,
    start_from: kf.SavedConverter | None = None,
    model_name: str | None = None,
) -> tuple[KerasConverter, Path]:
    """Return the fitted converter, and its backup directory, to remove once the model is saved."""
    table = normalize_column_names(table, settings.get_column_names())
    prepared, trainer = None, import_downstream_model(model_name)
    if is_image := isinstance(settings, kf.ImageSettings):
        print_status("Measuring a downstream network on the original images...")
    elif not start_from:  # rejects bad input before the slow import of TensorFlow
        prepared = prepare_table(table, settings)
        require_exportable_names(prepared.rows.schema, settings)
    if schema := prepared.rows.schema if prepared else start_from and start_from.schema:
        print_status(format_flags(schema.describe()))
    import_tensorflow()
    from keras_fairpre.training.callbacks import ProgressBar, ThrottledBackup  # noqa: PLC0415

    warnings.simplefilter("ignore", kf.GoalMissedWarning)  # `report_fit` prints the verdict
    model: KerasConverter
    if is_image:
        model = kf.ImageConverter(downstream_model=trainer, **settings.to_dict())
    else:
        model = kf.TabularConverter(downstream_model=trainer, **settings.to_dict())
    # Only the same command on the same rows has the same backup directory.
    fingerprint, model_path = start_from and start_from.fingerprint, model_path.resolve()
    checksum = model_directory.compute_table_checksum(
        table, settings.to_dict(), fingerprint, model_name
    )
    backup_directory = model_path.with_name(f".resume-{model_path.name}-{checksum[:12]}")
    if backup_directory.is_dir():
        print_status(f"Resuming the interrupted fit; delete {backup_directory} to restart it.")
    backup_directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # Keras's is world-readable
    with closing(ProgressBar()) as progress_bar:
        try:
            callbacks = [ThrottledBackup(backup_directory), progress_bar]
            model.fit(prepared or table, verbose=0, callbacks=callbacks, start_from=start_from)
        except kf.FitError:  # a resumed fit would fail again
            shutil.rmtree(backup_directory, ignore_errors=True)
            raise
        finally:
            with suppress(OSError):
                backup_directory.rmdir()  # succeeds only if there is no backup to resume from
    return model, backup_directory


def report_fit(model: KerasConverter, model_path: Path) -> int:
    """Print the check of the converter saved at `model_path`, and return the exit status."""
    print(format_flags(model.check))
    print(f"Saved the converter in {model_path}. Its fingerprint is {model.fingerprint}.")
    return EXIT_MISSED if model.check and model.check.verdict == MISSED else EXIT_SUCCESS
