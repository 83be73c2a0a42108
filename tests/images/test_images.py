import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.linear_model import LogisticRegression

import keras_fairpre as kf
from keras_fairpre.exporting.saved_model import run_saved_model
from keras_fairpre.images import datasets, downstream_model, networks, paper_recipe
from keras_fairpre.images.evaluator import infer_image_schema
from keras_fairpre.images.networks import build_resnet18
from keras_fairpre.images.spec import ImageConstants
from keras_fairpre.layers.networks import NetworkFactory
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.schema import encode_table
from keras_fairpre.training import batches

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


def make_scans(count, seed=0, side=16):
    """A faint bar marks the label. The north has more of it, and a brighter scanner."""
    rng = np.random.default_rng(seed)
    label = rng.random(count) < 0.5
    north = rng.random(count) < np.where(label, 0.7, 0.3)
    pixels = (
        rng.normal(0, 20, (count, side, side))
        + (110 + 16 * north + rng.normal(0, 8, count))[:, None, None]
    )
    pixels[:, 4:8] += 5 * label[:, None, None]
    return {
        "image": pixels.round().clip(0, 255).astype("uint8"),
        "sensitive": np.where(north, "north", "south"),
    }, label


@pytest.fixture(scope="module", autouse=True)
def use_small_networks():
    """Tracing a ResNet18 takes seconds, and only one of these tests is about it."""

    def build_small_network(constants, *_):
        return networks.copy_with_pooling(NetworkFactory(build_shallow_network()), constants)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(networks, "build_resnet18", build_small_network)
        patch.setattr(downstream_model, "MIN_STEP_COUNT", 200)
        yield


def build_shallow_network():
    layers = keras.layers
    return keras.Sequential(
        [layers.AveragePooling2D(4), layers.Flatten(), layers.BatchNormalization()]
    )


@pytest.fixture(scope="module")
def converter():
    model = kf.ImageConverter(
        criterion="separation", max_feature_change=0.04, width=4, converter_width=4, steps=400
    )
    model.fit(*make_scans(4000), verbose=0)
    return model


def test_the_gain_survives_an_outside_model(converter):
    (train, y), (test, truth) = make_scans(6000, 1), make_scans(6000, 2)

    def measure_gap(convert):
        x, new = (
            convert(part).reshape(-1, 4, 4, 4, 4).mean((2, 4)).reshape(-1, 16) - 120
            for part in (train, test)
        )
        scores = LogisticRegression().fit(x, y).decision_function(new)
        return kf.metrics.gap_y(truth, scores, sensitive_features=test["sensitive"])

    assert measure_gap(converter.convert) < 0.5 * measure_gap(lambda part: part["image"])
    assert converter.check.after.gap < converter.check.before.gap
    assert converter.contract == "all"  # the scanner's brightness is all that shows the group


def test_brightness_alone_changes_where_it_alone_shows_the_group(converter):
    x, _ = make_scans(1000, 5)
    change = converter.convert(x).astype(int) - x["image"]
    north, south = (change[x["sensitive"] == name] for name in ("north", "south"))
    assert south.mean() - north.mean() == pytest.approx(16, abs=1.5)
    assert max(north.std(), south.std()) < 1.5


def test_paper_preset_changes_single_pixels_within_its_budget(monkeypatch, tmp_path):
    monkeypatch.setattr(paper_recipe, "_CRITIC_SIZE", (16, 1))
    model = kf.ImageConverter(preset="paper", converter_width=2, steps=50)
    model.fit(*(data := make_scans(500, side=8)), verbose=0)
    assert model.components.features.converter.network.output_shape[1:3] == (8, 8)
    assert 0 < np.abs(model.convert(data[0]).astype(int) - data[0]["image"]).mean() <= 0.0105 * 255
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(
        kf.load(tmp_path / "m.keras").convert(data[0]), model.convert(data[0])
    )
    with pytest.raises(kf.InputError, match="max_label_change"):
        kf.ImageConverter(preset="paper", max_label_change=0.1)


def test_limits_hold_and_training_scores_what_recipients_get(converter):
    x, _ = make_scans(2000, 3)
    x["image"][:9] = [[[0]], [[255]], [[254]]] * 3
    new = converter.convert(x)
    change = np.abs(new.astype(int) - x["image"])
    assert (new.dtype, new.shape) == (np.uint8, x["image"].shape)
    assert 0.01 < change.mean() / 255 < 0.041
    assert change.max() <= 0.08 * 255
    groups = encode_table(
        converter.schema,
        pd.DataFrame({"sensitive": x["sensitive"]}),
        converter.schema.groups.columns,
    ).to_converter_input()
    seen = converter.components.features.sample(
        {"image": x["image"][..., None], "groups": groups, "subgroup": None}, True
    ).value
    assert np.mean(np.abs(255 * seen[..., 0] - new) > 0.001) < 1e-4
    alone = converter.convert({name: values[5:6] for name, values in x.items()})
    assert np.abs(alone.astype(int) - new[5:6]).max() <= 1


def test_every_stored_form_gives_the_same_images(converter, tmp_path):
    x, _ = make_scans(50, 4)
    expected, feed = (
        converter.convert(x),
        {"image": x["image"][..., None], "sensitive": x["sensitive"].astype(object)},
    )
    converter.save_folder(tmp_path / "m")
    converter.export(tmp_path / "served", format="tf_saved_model")
    loaded = kf.load(tmp_path / "m/converter.keras")
    assert (loaded.fingerprint, loaded.check) == (converter.fingerprint, converter.check)
    for outputs in (
        loaded.predict(tf.data.Dataset.from_tensor_slices(feed).batch(7)),
        kf.load(tmp_path / "m").convert(x),
        run_onnx((tmp_path / "m/converter.onnx").read_bytes(), feed)["converted_image"],
        run_saved_model(tmp_path / "served", feed)["converted_image"],
    ):
        assert outputs.dtype == np.uint8
        assert np.abs(outputs.reshape(expected.shape).astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x | {"image": x["image"] / 255}, "must be uint8"),
        (lambda x: x | {"image": np.zeros((40, 3, 16, 16), "uint8")}, "channels last"),
        (lambda x: x | {"sensitive": x["sensitive"][1:]}, "same length"),
        (lambda x: x | {"sensitive": ["west"] * 40}, "'west' in 40 of 40 rows"),
        (lambda x: x["image"], "There is no 'sensitive'"),
    ],
)
def test_bad_input_is_named(converter, change, message):
    with pytest.raises(kf.InputError, match=message):
        converter.convert(change(make_scans(40)[0]))


def test_a_frozen_blind_converter_with_own_networks_starts_as_the_identity(tmp_path):
    x, y = make_scans(300)
    start = keras.initializers.GlorotUniform(seed=0)
    networks = {
        "upstream": build_shallow_network(),
        "converter": keras.Sequential([keras.layers.Conv2D(4, 3, 2, kernel_initializer=start)]),
    }
    model = kf.ImageConverter(
        frozen_upstream=True, blind=True, networks=networks, width=2, steps=99, fairness_weight=3
    )
    seen = {}

    def record_start_state(_):
        seen.update(
            images=model.components.features.converter.convert(
                x["image"][..., None], np.zeros((300, 1))
            )[..., 0],
            upstream=model.components.upstream.get_weights(),
        )

    stream = tf.data.Dataset.from_tensor_slices((x, y)).batch(32)
    history = model.fit(
        stream,
        validation_split=0.2,
        callbacks=[keras.callbacks.LambdaCallback(on_train_begin=record_start_state)],
        verbose=0,
    )
    assert "val_gap" in history.history
    np.testing.assert_array_equal(seen["images"], x["image"])
    assert (model.convert(x["image"]) != x["image"]).any()
    assert all(
        map(np.array_equal, seen["upstream"], model.components.upstream.get_weights(), strict=True)
    )
    model.save_folder(tmp_path / "m")
    assert kf.load(tmp_path / "m/converter.keras").fingerprint == model.fingerprint


def test_the_papers_sizes_train_and_export(tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "build_resnet18", build_resnet18)
    settings = kf.ImageSettings.from_values(width=64, converter_width=64, realism=0.1, steps=2)
    model, x = kf.ImageConverter(**settings.to_dict()), make_scans(60, side=128)[0]
    table = pd.DataFrame({"sensitive": x["sensitive"], "label": [0, 1] * 30})
    schema = infer_image_schema(table, settings, np.arange(60))
    constants = ImageConstants(image_shape=(128, 128, 3), width=64)
    model.build_from_spec(schema, np.array([[30, 30]]), constants)
    assert model.components.upstream.count_params() == pytest.approx(
        11.18e6, rel=0.002
    )  # ResNet18's
    rows, images = encode_table(schema, table[:4]), x["image"][:4, ..., None].repeat(3, 3)
    batch = batches.build_arrays(rows, settings.get_criterion())
    critic = model.components.features.constraints[-1].network
    before = critic.get_weights()[0]
    model.train_step(
        {
            k: tf.constant(v)
            for k, v in (batch | {"image": images, "groups": rows.to_converter_input()}).items()
        }
    )
    assert not np.array_equal(critic.get_weights()[0], before)
    (tmp_path / "big.onnx").write_bytes(model.create_exporter().build_onnx("features"))
    outputs = run_onnx(
        (tmp_path / "big.onnx").read_bytes(),
        {"image": images, "sensitive": x["sensitive"][:4].astype(object)},
    )
    assert outputs["converted_image"].shape == (4, 128, 128, 3)
    assert model.components.features.converter.network.get_weights()[-1].any()


def test_a_directory_on_the_command_line(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (x, y), names = (
        make_scans(300),
        [f"{n % 2}/{n}.{'jpg' if n % 3 else 'png'}" for n in range(300)],
    )
    for index, (name, pixels) in enumerate(zip(names, x["image"], strict=True)):
        (path := tmp_path / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((18 + index % 3, 21)).save(path)
    table = pd.DataFrame(
        {
            "note": "secret",
            "file": names,
            "office": x["sensitive"],
            "high": np.where(y, "yes", "no"),
        }
    )
    table[:200].to_csv("train.csv", index=False, sep=";")
    table[200:].to_csv("test.csv", index=False)
    flags = "--target high --sensitive office --width 2 --converter-width 2 --steps 20 --fairness-weight 3"
    assert (
        run_cli(
            "fit",
            "train.csv",
            "--images",
            "scans",
            *flags.split(),
            "--max-label-change",
            0.2,
            "--out",
            "m",
        )[0]
        == 0
    )

    convert = ("convert", "m", "train.csv", "--images", "scans", "--out", "out")
    assert "set --labels" in run_cli(*convert)[2]
    assert run_cli(*convert, "--labels", "convert")[0] == 0
    manifest = kf.datasets.load_image_folder("out/labels.csv", "out/images")
    assert list(manifest) == ["high", "image"]
    assert 0 < (manifest["high"] != table["high"][:200]).mean() < 0.25
    expected = kf.load("m").convert(kf.datasets.load_image_folder("train.csv", "scans"))
    np.testing.assert_array_equal(
        [np.asarray(Image.open(path)) for path in manifest["image"]], expected
    )
    assert expected.shape == (200, 21, 19, 3)
    assert kf.load("m").fingerprint in (tmp_path / "out/release.txt").read_text()

    status, out, _ = run_cli(
        "audit",
        "m",
        "train.csv",
        "test.csv",
        "--images",
        "scans",
        "--seeds",
        1,
        "--sample-rows",
        2,
        "--out",
        "a.html",
    )
    assert (status in (0, 3), "ResNet18 #1" in out) == (True, True)
    assert "data:image/png" in (tmp_path / "a.html").read_text()

    (tmp_path / "scans" / names[7]).write_bytes(b"\xff\xd8\xff broken")
    status, _, err = run_cli(*convert, "--labels", "keep", "--overwrite")
    assert (status, names[7] in err) == (2, True)
    assert len(list(tmp_path.glob("out/images/*.png"))) == 200


def test_celeba_through_tensorflow_datasets(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds  # noqa: PLC0415

    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    with pytest.raises(kf.InputError, match="download=True"):
        kf.datasets.load_celeba(root=tmp_path)
    with pytest.raises(kf.InputError, match="did you mean 'Blond_Hair'"):
        kf.datasets.load_celeba("blond hair", root=tmp_path)
    monkeypatch.setattr(tfds.core.DatasetBuilder, "is_prepared", lambda _: True)
    monkeypatch.setattr(datasets, "MAX_IMAGES", 5)
    with tfds.testing.mock_data(num_examples=12):
        faces = kf.datasets.load_celeba(root=tmp_path)
        images, table, total = datasets.load_training_images(
            faces, None, kf.ImageSettings.from_values(image_size=32)
        )
    assert (images.shape, list(table), total) == ((5, 32, 32, 3), ["sensitive", "label"], 12)


def test_converted_labels_make_an_outside_model_fair():
    (x, y), (test, _) = make_scans(6000), make_scans(6000, 1)
    for part in (x, test):
        part["image"][part["sensitive"] == "north", :2] = 255  # a mark that no retouching removes
    model = kf.ImageConverter(max_feature_change=0, max_label_change=0.3)
    model.fit(x, y, verbose=0)
    new = model.convert_labels(x, y)
    np.testing.assert_array_equal(model.convert(x), x["image"])
    np.testing.assert_array_equal(
        model.convert_labels({k: v[50:90] for k, v in x.items()}, y[50:90]), new[50:90]
    )
    assert 0.1 < (new != y).mean() < 0.3

    def measure_gap(labels):
        rows, others = (part["image"].mean(2) / 50 for part in (x, test))
        scores = LogisticRegression(max_iter=500).fit(rows, labels).decision_function(others)
        return kf.metrics.gap(scores, sensitive_features=test["sensitive"])

    assert measure_gap(new) < 0.6 * measure_gap(y)


def test_images_convert_as_tensors_lazily_and_in_one_export(converter, tmp_path):
    x, y = make_scans(70, 6)
    expected, dataset = converter.convert(x), tf.data.Dataset.from_tensor_slices((x, y))

    def assert_converted(images):
        assert np.abs(np.reshape(images, expected.shape).astype(int) - expected).max() <= 1

    assert_converted(
        dataset.map(lambda row, _: converter(row)).batch(70).get_single_element()["image"]
    )
    for lazy in (
        converter.convert(dataset).batch(70),
        converter.convert(dataset.batch(70), labels="convert"),
    ):
        ((columns, labels),) = lazy.as_numpy_iterator()
        assert (list(columns), list(labels)) == (["image"], list(y))
        assert_converted(columns["image"])
    network = keras.Sequential([keras.Input((16, 16, 1)), keras.layers.GlobalAveragePooling2D()])
    converter.export(tmp_path / "all.onnx", downstream_model=network)
    feed = {"image": x["image"][..., None], "sensitive": x["sensitive"].astype(object)}
    scores = run_onnx((tmp_path / "all.onnx").read_bytes(), feed)["score"]
    np.testing.assert_allclose(scores[:, 0], expected.mean((1, 2)) / 255, atol=1e-3)


def test_step_can_run_on_a_gpu(converter, assert_runs_on_gpu):
    x, y = make_scans(8, 7)
    assert_runs_on_gpu(converter, converter._build_validation_dataset(x, y))
