"""Where the group stays visible, only the images that a model scores are shifted."""

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

import keras_fairpre as kf
from keras_fairpre.images import downstream_model, networks
from keras_fairpre.layers.networks import NetworkFactory

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


def make_scans(count, seed):
    """A faint bar marks the label. The north has more of it, and a mark that no retouching removes."""
    rng = np.random.default_rng(seed)
    label = rng.random(count) < 0.5
    north = rng.random(count) < np.where(label, 0.62, 0.38)
    pixels = rng.normal(110, 20, (count, 16, 16))
    pixels[:, 8:12] += 4 * label[:, None, None]
    pixels[north, :2] = 255
    return {"image": pixels.round().clip(0, 255).astype("uint8"), "sensitive": north}, label


def build_shallow_network():
    layers = keras.layers
    return keras.Sequential(
        [layers.AveragePooling2D(4), layers.Flatten(), layers.BatchNormalization()]
    )


def build_small_network(constants, *_):
    return networks.copy_with_pooling(NetworkFactory(build_shallow_network()), constants)


def pool_pixels(images):
    return images.reshape(-1, 4, 4, 4, 4).mean((2, 4)).reshape(-1, 16) / 255


@pytest.fixture(scope="module", autouse=True)
def small_networks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(networks, "build_resnet18", build_small_network)
        patch.setattr(downstream_model, "MIN_STEP_COUNT", 200)
        yield


@pytest.fixture(scope="module")
def converter():
    model = kf.ImageConverter(converter_width=4, steps=200, max_feature_change=0.02)
    model.fit(*make_scans(4000, 0), verbose=0)
    return model


def test_model_of_original_images_is_fair_on_converted_ones(converter):
    (train, y), (test, _) = make_scans(4000, 1), make_scans(8000, 2)
    images, labels = converter.convert(train, y, labels="convert")
    np.testing.assert_array_equal(images, train["image"])
    np.testing.assert_array_equal(labels, y)
    model = LogisticRegression(alpha=1e-4, max_iter=500).fit(pool_pixels(images), labels)
    before, after = (
        kf.metrics.gap(
            model.decision_function(pool_pixels(x)), sensitive_features=test["sensitive"]
        )
        for x in (test["image"], converter.convert(test))
    )
    assert after < before / 2
    assert converter.contract == "decision"
    assert "train on the original images" in str(converter.check)
    assert np.abs(converter.convert(test).astype(int) - test["image"]).max() <= 0.08 * 255


def test_stored_converter_keeps_the_contract(converter, run_cli, tmp_path):
    x, y = make_scans(6, 1)
    converter.save_folder(directory := tmp_path / "model")
    for loaded in (kf.load(directory), kf.load(directory / "converter.keras")):
        assert (loaded.contract, loaded.fingerprint) == ("decision", converter.fingerprint)
        assert np.abs(loaded.convert(x).astype(int) - converter.convert(x)).max() <= 1
    for index, pixels in enumerate(x["image"]):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    columns = {"file": [f"{k}.png" for k in range(6)], "sensitive": x["sensitive"], "label": y}
    pd.DataFrame(columns).to_csv(tmp_path / "labels.csv", index=False)
    command = (
        "convert",
        directory,
        tmp_path / "labels.csv",
        "--images",
        tmp_path,
        "--out",
        tmp_path / "out",
    )
    assert "set --labels" in run_cli(*command)[2]
    assert run_cli(*command, "--labels", "convert")[0] == 0
    np.testing.assert_array_equal(Image.open(tmp_path / "out/images/000001.png"), x["image"][0])
    assert "train on the original images" in (tmp_path / "out/release.txt").read_text()


def test_deployed_network_is_repaired_and_audited():
    (train, y), test = make_scans(4000, 0), make_scans(4000, 1)
    linear = LogisticRegression(alpha=1e-4, max_iter=500).fit(pool_pixels(train["image"]), y)
    layers = [
        keras.layers.AveragePooling2D(4),
        keras.layers.Flatten(),
        keras.layers.Dense(1, "sigmoid"),
    ]
    deployed = keras.Sequential([keras.Input((16, 16, 1)), *layers])
    deployed.set_weights(
        weights := [linear.coef_.T.astype("float32"), linear.intercept_.astype("float32")]
    )
    model = kf.ImageConverter(
        downstream_model=deployed, converter_width=4, steps=200, max_feature_change=0.02
    )
    model.fit(train, y, verbose=0)
    report = kf.audit(model, (train, y), test, estimators={"mine": build_shallow_network()})
    before, after = (report[variant]["models"] for variant in ("original", "converted"))
    assert list(after) == ["deployed network", "mine"]
    assert after["deployed network"]["gap"] < 0.08 < 0.2 < before["deployed network"]["gap"]
    assert all(map(np.array_equal, weights, deployed.get_weights(), strict=True))
    with pytest.raises(kf.InputError, match="not retrained"):
        kf.ImageConverter(downstream_model=deployed, max_label_change=0.1).fit(train, y)
