"""Fit a converter at its defaults for each task and each of three folds of CelebA's first faces.

    python examples/benchmarks/faces/fit.py IMAGES ATTRIBUTES.csv DIR [NAME ...]

CelebA (Liu et al., 2015) is for non-commercial research only. ATTRIBUTES.csv has a column of file
names and one for each attribute. NAME is a task and its test fold, such as Smiling-0. Then run
recipients.py and report.py on DIR.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

import keras_fairpre as kf
from keras_fairpre.images.downstream_model import train_new_network
from keras_fairpre.images.pixels import stack_images

FACE_COUNT, FOLD_COUNT = 20_000, 3
CRITERIA = {"Smiling": "independence", "Blond_Hair": "separation"}

image_directory, attributes_path, output_directory, *names = sys.argv[1:]
if not (faces_path := Path(output_directory, "faces.npz")).exists():
    table = kf.datasets.load_image_folder(attributes_path, image_directory)[:FACE_COUNT]
    faces_path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(
        faces_path,
        image=stack_images(table["image"].tolist(), (64, 64, 3)),
        sensitive=np.where(table["Male"].astype(int) > 0, "male", "female"),
        fold=np.random.default_rng(100).permutation(FACE_COUNT) % FOLD_COUNT,
        **{target: table[target].astype(int) > 0 for target in CRITERIA},
    )
faces = dict(np.load(faces_path))
warnings.simplefilter("ignore", kf.GoalMissedWarning)
for name in names or [f"{target}-{fold}" for target in CRITERIA for fold in range(FOLD_COUNT)]:
    target, fold = name.split("-")
    is_train = faces["fold"] != int(fold)
    data = {key: faces[key][is_train] for key in ("image", "sensitive")}, faces[target][is_train]
    model, start = kf.ImageConverter(criterion=CRITERIA[target]), time.perf_counter()
    model.fit(*data, verbose=0)
    print(f"{name}: {time.perf_counter() - start:.0f} s, {model.check.verdict}", flush=True)
    model.export(Path(output_directory, f"{name}.onnx"), overwrite=True)
    if fold == "0":
        rows, start = model.load_rows(data), time.perf_counter()
        train_new_network(model.spec, *rows, seed=1)
        print(f"One downstream network takes {time.perf_counter() - start:.0f} s.")
