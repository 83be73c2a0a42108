"""From a CSV file, through tf.data, the converter and a Keras network, to one ONNX file.

    python examples/one_file.py [ROWS]
    node export/convert_node.mjs scores.onnx request.json

The second prints the scores that this script prints last.
"""

import json
import sys
from pathlib import Path

import keras
import tensorflow as tf

import keras_fairpre as kf

NUMBERS = ["age", "education-num", "hours-per-week", "capital-gain"]
CATEGORIES = ["marital-status", "occupation"]

row_count = int(sys.argv[1]) if len(sys.argv) > 1 else None
table = kf.datasets.load_adult()[[*NUMBERS, *CATEGORIES, "sex", "income"]][:row_count]
table.assign(income=table["income"].eq(">50K").astype(int)).to_csv("adult.csv", index=False)
rows = tf.data.experimental.make_csv_dataset(
    "adult.csv", 256, label_name="income", num_epochs=1, shuffle_seed=0
)

converter = kf.TabularConverter(target="income", sensitive="sex")
converter.fit(rows, verbose=2)
converted = converter.convert(rows, labels="convert").cache()

features = dict.fromkeys(NUMBERS, "float_normalized") | dict.fromkeys(
    CATEGORIES, "string_categorical"
)
space = keras.utils.FeatureSpace(features)
space.adapt(converted.map(lambda x, _: x), verbose=0)
hidden = keras.layers.Dense(32, "relu")(space.get_encoded_features())
network = keras.Model(space.get_inputs(), keras.layers.Dense(1, "sigmoid")(hidden))
network.compile("adam", "binary_crossentropy", metrics=["auc"])
network.fit(converted, epochs=3, verbose=2)

converter.export("scores.onnx", overwrite=True, downstream_model=network, verbose=True)

request = table.drop(columns="income")[:100].to_dict("list")
Path("request.json").write_text(json.dumps({"inputs": request}))
print(json.dumps({"score": network(converter(request)).numpy().ravel().tolist()}))
