"""Test a batch against a stored converter."""

from os import PathLike

import pandas as pd

from keras_fairpre.errors import InputError
from keras_fairpre.evaluation.reference_distribution import (
    DRIFTED,
    BatchCheck,
    ReferenceDistribution,
)
from keras_fairpre.io.options import ReadOptions
from keras_fairpre.io.output import StrPath
from keras_fairpre.io.reading import read_sample
from keras_fairpre.serialization.model_directory import ConverterMetadata
from keras_fairpre.serialization.release_note import read_fingerprint


def check_batch(
    converter: ConverterMetadata,
    batch: pd.DataFrame | StrPath,
    options: ReadOptions = ReadOptions(),
) -> BatchCheck:
    """Whether `batch` is the output of `converter`. A file's release note also counts."""
    converter.require_check()
    if converter.index["kind"] != "table":
        raise InputError(f"{str(converter.path)!r} holds a converter for images, not tables.")
    if not (profile := converter.index.get("profile")):
        raise InputError(
            f"{str(converter.path)!r} predates this check; have its owner export it again."
        )
    if isinstance(batch, str | PathLike):
        if (named := read_fingerprint(batch)) not in (None, converter.fingerprint):
            reason = f"their release note names {named}, and this one is {converter.fingerprint}."
            return BatchCheck(DRIFTED, f"These rows come from another converter: {reason}")
        batch = read_sample(batch, 0, options.use_schema(converter.schema, converter.settings))[0]
    return ReferenceDistribution.from_dict(profile).check(converter.schema, batch)
