import gc
import os
import signal
from functools import partial

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # test workers share the cores
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import keras_fairpre as kf
from keras_fairpre.cli import main
from keras_fairpre.evaluation import boosting

gc.set_threshold(100_000)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def generate_people(row_count=12_000, seed=0, bias=1.0):
    """Applicants whose hours and job depend on their sex, in every dtype that users bring."""
    rng = np.random.default_rng(seed)
    is_man = rng.random(row_count) < 0.6
    shift = bias * (is_man - 0.5)
    hours = np.round(38 + 9 * shift + rng.normal(0, 7, row_count)).clip(5, 70).astype(int)
    grade = np.digitize(1.2 * shift + rng.normal(size=row_count), [-0.7, 0, 0.7])
    savings = np.round(rng.lognormal(7, 1, row_count), 2)
    owner = rng.random(row_count) < 0.4
    merit = 0.1 * (hours - 38) + 0.6 * (grade - 1.5) + 0.9 * (np.log(savings) - 7) + 0.6 * owner
    return pd.DataFrame(
        {
            "weekly hours": hours,
            "métier": np.array(["Clerk", "NA", "Smith", "Chief"])[grade],
            "sex": np.where(is_man, "man", "woman"),
            "savings": np.where(rng.random(row_count) < 0.05, np.nan, savings),
            "owner": owner,
            "home.region": pd.Categorical(rng.choice(["north", "south", "east", None], row_count)),
            "hired": np.where(merit + rng.logistic(size=row_count) > 0.5, "yes", "no"),
        }
    )


def pytest_collection_modifyitems(items):
    """Start the slowest files first, so that both workers end together."""
    first = (
        "test_images",
        "test_distributed",
        "test_modes",
        "test_examples",
        "test_keras",
        "test_package",
        "test_export",
        "test_goals",
        "test_weights",
        "test_shift",
        "test_faults",
    )
    items.sort(key=lambda item: item.path.stem not in first)


@pytest.fixture(scope="session", autouse=True)
def use_short_boosting():
    """A fit trains some twenty boosting models, which would take a third of the tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"):
            short = partial(getattr(boosting, name), max_iter=20, learning_rate=0.25)
            patch.setattr(boosting, name, short)
        yield


@pytest.fixture(scope="module", autouse=True)
def freeze_old_objects():
    """Tracing allocates heavily, and each collection would scan every earlier model's graphs."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def use_shallow_paper_networks(monkeypatch):
    """The paper's four residual blocks take long to compile."""
    from keras_fairpre.tabular import model  # noqa: PLC0415

    shallow = partial(model.TableConstants, residual_block_count=1)
    monkeypatch.setattr(model, "TableConstants", shallow)


@pytest.fixture(scope="session")
def make_people():
    return generate_people


@pytest.fixture(scope="session")
def fit_converter():
    def fit_converter(table=None, uses_cross_fitting=False, **settings):
        # Without a limit, a shift would leave the networks nothing to do.
        defaults = {"target": "hired", "sensitive": "sex", "steps": 1000, "max_feature_change": 1}
        model = kf.TabularConverter(**defaults | settings)
        model.uses_cross_fitting = uses_cross_fitting  # it takes up to five times as long
        model.fit(generate_people() if table is None else table, verbose=0)
        return model

    return fit_converter


@pytest.fixture(scope="session")
def make_random_converter():
    """A converter with random weights, which tries every move that its rules leave open."""

    def make_random_converter(table, **settings):
        model = kf.TabularConverter(
            **{"target": "hired", "sensitive": "sex", "fairness_weight": 1} | settings
        )
        model.fit(table, epochs=0, verbose=0)
        check = model.check
        network, rng = model.components.features.converter.network, np.random.default_rng(0)
        *body, kernel, bias = network.get_weights()
        network.set_weights([*body, rng.normal(0, 4, kernel.shape), bias])
        model.components.features.converter.reset_limits()
        model.record_check(check)  # the new weights voided it
        return model

    return make_random_converter


@pytest.fixture(scope="session")
def model(fit_converter):
    return fit_converter()


@pytest.fixture(scope="session")
def model_directory(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("shared") / "model"
    model.save_folder(path)
    return path


@pytest.fixture(scope="session")
def score_downstream():
    """Scores of a boosting model that shares no code with the converter."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor  # noqa: PLC0415

    def score_downstream(model, train, test, convert=True):
        target = model.settings.target
        names = [column.name for column in model.schema.features]
        if convert:
            train, test = model.convert(train, labels="convert"), model.convert(test, labels="keep")
        both = pd.get_dummies(pd.concat([train[names], test[names]]), dtype=float)
        x, new = both.iloc[: len(train)], both.iloc[len(train) :]
        if not model.schema.class_count:
            return HistGradientBoostingRegressor(max_depth=4).fit(x, train[target]).predict(new)
        scores = (
            HistGradientBoostingClassifier(max_depth=4).fit(x, train[target]).predict_proba(new)
        )
        return scores[:, 1] if model.schema.class_count == 2 else scores

    return score_downstream


@pytest.fixture
def run_cli(capsys):
    def run_cli(*arguments):
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return status, captured.out, captured.err

    return run_cli


@pytest.fixture(scope="session")
def differentiate():
    """The gradient of a scalar `function` at `point`, by central differences."""

    def differentiate(function, point, step=1e-5):
        shifts = step * np.eye(point.size).reshape(-1, *point.shape)
        differences = [function(point + shift) - function(point - shift) for shift in shifts]
        return np.reshape(differences, point.shape) / (2 * step)

    return differentiate


@pytest.fixture(scope="session")
def make_linear_converter():
    """A `KeepOrReplace` whose network is one dense layer, with weights of zero."""
    import keras  # noqa: PLC0415

    from keras_fairpre.layers.encoding import EncodingConstants, LevelEncoding  # noqa: PLC0415
    from keras_fairpre.tabular.keep_or_replace import KeepOrReplace, MoveConfig  # noqa: PLC0415
    from keras_fairpre.tabular.move_rules import MoveRules  # noqa: PLC0415

    def make_linear_converter(input_columns, output_columns, group_limits=(), on_draws=True):
        layout = [*input_columns, *(c for c in output_columns if c not in input_columns)]
        constants = EncodingConstants(level_alignment=1)
        inputs, outputs = (
            LevelEncoding(columns, layout, constants) for columns in (input_columns, output_columns)
        )
        head = keras.layers.Dense(outputs.level_count, kernel_initializer="zeros")
        network = keras.Sequential([keras.Input((inputs.width,)), head])
        rules = MoveRules(outputs, output_columns, kf.Settings(), group_limits)
        return KeepOrReplace(inputs, rules, network, MoveConfig(150, 30, trains_on_draws=on_draws))

    return make_linear_converter


@pytest.fixture(scope="session")
def sample_rows():
    """A converter's training sample of a matrix of canonical values."""
    import tensorflow as tf  # noqa: PLC0415

    from keras_fairpre.schema.hashing import generate_salts  # noqa: PLC0415

    def sample_rows(converter, inputs):
        keys = tf.constant(generate_salts(len(inputs), 1))
        return converter.sample({"inputs": tf.constant(inputs, "float64"), "key": keys}, True)

    return sample_rows


@pytest.fixture(autouse=True)
def enable_keyboard_interrupt():
    """A shell starts a background job with SIGINT ignored, and some tests raise it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def assert_runs_on_gpu():
    """Each operation of `train_step` has a GPU kernel, and XLA can lower them all. Nothing is run."""
    import tensorflow as tf  # noqa: PLC0415
    from tensorflow.python.framework.kernels import get_registered_kernels_for_op  # noqa: PLC0415

    def has_gpu_kernel(operation):
        types = {key: attribute.type for key, attribute in operation.node_def.attr.items()}
        return any(
            kernel.device_type in ("GPU", "DEFAULT")
            and all(
                types.get(c.name) in (0, *c.allowed_values.list.type) for c in kernel.constraint
            )
            for kernel in get_registered_kernels_for_op(operation.type).kernel
        )

    def assert_runs_on_gpu(model, dataset):
        step, batch = (
            tf.function(model.train_step, jit_compile=True, autograph=False),
            next(iter(dataset)),
        )
        assert "ENTRY" in step.experimental_get_compiler_ir(batch)(stage="hlo")
        if not tf.test.is_built_with_cuda():
            pytest.skip("this build of TensorFlow has no GPU kernels")
        operations = step.get_concrete_function(batch).graph.get_operations()
        assert len(operations) > 500
        assert {
            (o.type, *(t.dtype.name for t in o.inputs)) for o in operations if not has_gpu_kernel(o)
        } == set()

    return assert_runs_on_gpu
