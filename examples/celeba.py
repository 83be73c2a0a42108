"""The paper's two experiments on CelebA (Liu et al., 2015; for non-commercial research only).

    python examples/celeba.py Smiling --download
    python examples/celeba.py Blond_Hair --images faces --labels attributes.csv
    python examples/celeba.py Smiling --download --paper

The first reads it through tensorflow-datasets: pip install ".[celeba]". The second reads your own
copy, from a table with a column of file names and one for each attribute. Either way the first
14,000 faces train the converter and the downstream models; the next 6,000 test them.

--paper is the paper's recipe at 128 pixels, for a GPU. It trains on a sample of the first 140,000
faces, for as many steps as the paper's 30 epochs take, and the next 20,000 test it.
"""

import argparse
import json
import time

import keras_fairpre as kf

PAPER_SETTINGS = {"preset": "paper", "image_size": 128, "steps": 85_000}
PAPER_BUDGETS = {"Smiling": 0.01, "Blond_Hair": 0.015}  # the larger of its two for each

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("target", choices=["Smiling", "Blond_Hair"])
parser.add_argument("--download", action="store_true")
parser.add_argument("--paper", action="store_true")
parser.add_argument("--images", help="the image directory")
parser.add_argument("--labels")
parser.add_argument(
    "--settings", type=json.loads, default={}, help='such as {"frozen_upstream": true}'
)
parser.add_argument("--out", default="celeba", help="the name of the report's files")
arguments = parser.parse_args()
train_count, test_count = (140_000, 20_000) if arguments.paper else (14_000, 6000)

if arguments.labels:
    faces = kf.datasets.load_image_folder(arguments.labels, arguments.images)
    faces = faces.rename(columns={"Male": "sensitive", arguments.target: "label"})
    train, test = faces[:train_count], faces[train_count : train_count + test_count]
else:
    faces = kf.datasets.load_celeba(arguments.target, "Male", download=arguments.download)
    train, test = faces.take(train_count), faces.skip(train_count).take(test_count)

criterion = "independence" if arguments.target == "Smiling" else "separation"
settings = {"criterion": criterion, "image_size": 64}
if arguments.paper:
    settings |= PAPER_SETTINGS | {"max_feature_change": PAPER_BUDGETS[arguments.target]}
model = kf.ImageConverter(**settings | arguments.settings)
start = time.perf_counter()
model.fit(train, verbose=2)
print(f"The fit took {time.perf_counter() - start:.0f} s.")

report = kf.audit(model, train, test, sample_rows=8)  # the report then holds real faces
for suffix in ("html", "json"):
    report.save(f"{arguments.out}.{suffix}", overwrite=True)
print(report)
for variant in ("original", "converted"):
    mean = report[variant]["mean"]
    print("{}: EO {:.3f} ({:.3f} to {:.3f})".format(variant, mean["eo"], *mean["intervals"]["eo"]))
