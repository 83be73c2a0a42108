"""Loaders for public datasets and for directories of images."""

from contextlib import nullcontext
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

import pandas as pd

from keras_fairpre.errors import InputError, format_values, require_columns
from keras_fairpre.io.options import ReadOptions

_ACS_PROBLEMS = {
    "income": "ACSIncome",
    "employment": "ACSEmployment",
    "coverage": "ACSPublicCoverage",
    "mobility": "ACSMobility",
    "travel_time": "ACSTravelTime",
    "earnings": "ACSIncome",
}
_FIRST_ACS_YEAR = 2014
_RENAMED_ACS_COLUMNS = {"RELSHIPP": "RELP", "JWTRNS": "JWTR"}  # in 2019


def load_adult() -> pd.DataFrame:
    """Load the bundled Adult dataset, from the 1994 US census.

    Becker and Kohavi (1996), UCI Machine Learning Repository, CC BY 4.0.

    Returns:
        48,842 rows, with the target `income`. "?" is a missing value.
    """
    with as_file(files(__name__) / "adult.csv.gz") as path:
        return pd.read_csv(path)


def load_acs(
    task: str,
    states: str | list[str] = "CA",
    year: int = 2018,
    *,
    root: str | Path = "data",
    download: bool = False,
    weights: bool = False,
) -> pd.DataFrame:
    """Load a task of Ding et al. (2021) on US Census microdata. It needs the `acs` extra.

    Args:
        task: "income", "employment", "coverage", "mobility" or "travel_time", with a 0/1 target;
            or "earnings", which is "income" with the target in dollars.
        states: One or more two-letter state codes.
        year: The survey year, from 2014. From 2019, RELP and JWTR hold the codes of their successors.
        root: The directory that caches the Census files.
        download: Whether to download files that are not under `root`.
        weights: Whether to add the survey weights, PWGTP, for `weight_column`.

    Returns:
        The task's features, with missing values preserved, and its target as the last column.
    """
    import folktables  # noqa: PLC0415  (an optional dependency)

    if task not in _ACS_PROBLEMS:
        raise InputError(f"task must be one of {format_values(_ACS_PROBLEMS)}. Received: {task=}")
    if int(year) < _FIRST_ACS_YEAR:
        raise InputError(f"`year` must be {_FIRST_ACS_YEAR} or later. Received: {year=}")
    source = folktables.ACSDataSource(str(year), "1-Year", "person", root_dir=str(root))
    try:
        table = source.get_data([states] if isinstance(states, str) else states, download=download)
    except FileNotFoundError as error:
        message = f"No {year} ACS file for {states} is under {str(root)!r}; set download=True."
        raise InputError(message) from error
    table = table.rename(columns=_RENAMED_ACS_COLUMNS)
    problem = getattr(folktables, _ACS_PROBLEMS[task])
    # df_to_numpy turns missing values into 0, so only its row filter is used: the row indices
    # pass through it as the group column, which no filter reads.
    _, _, rows = problem.df_to_numpy(table.assign(**{problem.group: range(len(table))}))
    table = table.iloc[rows].reset_index(drop=True)
    target = table[problem.target]
    if task != "earnings":
        target = problem.target_transform(target).astype(int)
    return table[[*problem.features, *["PWGTP"] * weights]].assign(**{problem.target: target})


def load_image_folder(
    labels: str | Path,
    directory: str | Path | None = None,
    column: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Load a table that lists images, as the `x` of an `ImageConverter`.

    Args:
        labels: The table file.
        directory: The image directory. Defaults to the parent of `labels`.
        column: The column of file names. Defaults to the first that names an existing file.
        encoding: The table's encoding, if it is not Unicode.

    Returns:
        The table, with the file paths in the column "image".
    """
    from keras_fairpre.io.image_manifest import ImageManifest  # noqa: PLC0415  (slow to import)

    return ImageManifest(labels, directory, column, ReadOptions(encoding=encoding)).to_frame()


def load_celeba(
    target: str = "Smiling",
    sensitive: str = "Male",
    split: str = "train",
    *,
    root: str | Path | None = None,
    download: bool = False,
) -> Any:  # this package may not import TensorFlow, even for a type
    """Load CelebA (Liu et al., 2015; non-commercial research only). It needs the `celeba` extra.

    Args:
        target: The attribute to use as the label.
        sensitive: The attribute to use as the group.
        split: A split of tensorflow-datasets.
        root: The data directory of tensorflow-datasets.
        download: Whether to use the network, and download the dataset if it is not under `root`.

    Returns:
        A `tf.data.Dataset` of ({"image", "sensitive"}, label), with uint8 images [218, 178, 3].
    """
    import tensorflow_datasets as tfds  # noqa: PLC0415  (an optional dependency)

    # A builder may otherwise request the dataset's metadata from Google Cloud Storage.
    with nullcontext() if download else tfds.testing.disable_gcs_access():
        builder = tfds.builder("celeb_a", data_dir=root)
        attributes = builder.info.features["attributes"].keys()
        require_columns([target, sensitive], attributes, "of CelebA")
        if download:
            builder.download_and_prepare()
        elif not builder.is_prepared():
            raise InputError(f"CelebA is not under {str(builder.data_dir)!r}; set download=True.")
        faces = builder.as_dataset(split=split)
    return faces.map(
        lambda face: (
            {"image": face["image"], "sensitive": face["attributes"][sensitive]},
            face["attributes"][target],
        )
    )
