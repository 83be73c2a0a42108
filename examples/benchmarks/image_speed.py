"""Time an image converter through each interface, against Pillow and against the ONNX file.

    python examples/benchmarks/image_speed.py MODEL_DIR LABELS.csv IMAGES

LABELS.csv and IMAGES are what `fairpre convert --images` takes.
"""

import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

from PIL import Image

import keras_fairpre as kf
from keras_fairpre.images.pixels import stack_images
from keras_fairpre.runtime.onnx_session import create_session

model_directory, labels_path, image_directory = map(Path, sys.argv[1:])
model = kf.load(model_directory / "converter.keras")
table = kf.datasets.load_image_folder(labels_path, image_directory)
shape = model.spec.constants.image_shape
session = create_session((model_directory / "converter.onnx").read_bytes(), 0)
dtypes = {"tensor(string)": object, "tensor(int64)": "int64", "tensor(double)": "float64"}
columns = {
    column.name: table[column.name].astype(dtypes[column.type]).to_numpy()
    for column in session.get_inputs()
    if column.name != "image"
}
columns["image"] = stack_images(table["image"].tolist(), shape)


def time_call(name, call, image_count, repeat_count=1):
    seconds = min(timeit.repeat(call, number=1, repeat=repeat_count))
    print(f"{name}, {image_count:,} images: {1000 * seconds / image_count:.2f} ms each", flush=True)


def rewrite_images(directory):
    for index, path in enumerate(table["image"]):
        Image.open(path).resize(shape[1::-1]).save(directory / f"{index}.png")


with tempfile.TemporaryDirectory() as temporary_directory:
    directory = Path(temporary_directory)

    calls = {
        "ONNX": partial(session.run, None),
        "convert in Keras": model.convert,
        "convert of a loaded directory": kf.load(model_directory).convert,
    }
    for name, call in calls.items():
        for image_count, repeat_count in ((1, 20), (100, 5), (min(len(table), 5000), 2)):
            inputs = {key: values[:image_count] for key, values in columns.items()}
            time_call(name, partial(call, inputs), image_count, repeat_count)
    command = [sys.executable, "-m", "keras_fairpre", "convert", model_directory, labels_path]
    command += ["--images", image_directory, "--labels", "keep", "--out", directory / "converted"]
    run_command = partial(subprocess.run, command, check=True, capture_output=True)
    time_call("fairpre convert", run_command, len(table))
    time_call("Pillow: read, resize and write", partial(rewrite_images, directory), len(table))
