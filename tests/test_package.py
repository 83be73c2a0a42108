"""Lazy imports, and the registration of the converters with Keras."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import keras_fairpre as kf

FORMAT_1 = Path(__file__).parent / "fixtures/format_1"
FINGERPRINTS = json.loads((FORMAT_1 / "fingerprints.json").read_text())


def run_python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_importing_the_package_imports_no_large_library():
    modules = run_python("import sys, keras_fairpre; print(*sys.modules)")
    assert not {"keras", "numpy", "pydantic", "tensorflow", "wrapt"} & set(modules)


def test_every_name_in_the_stub_resolves():
    assert {"TabularConverter", "datasets", "load", "read_rules"} < set(kf.__all__)
    for name in kf.__all__:
        assert getattr(kf, name).__name__.rpartition(".")[2] == name
    assert not hasattr(kf, "Converter")


@pytest.mark.parametrize(
    ("imports", "name", "class_name"),
    [
        ("import keras, keras_fairpre", "labels_only", "TabularConverter"),
        ("import keras_fairpre, tensorflow, keras", "image", "ImageConverter"),
        # Looking `keras` up must not consume the hook, nor importing it from our own module fail.
        (
            "import importlib.util, keras_fairpre; importlib.util.find_spec('keras'); "
            "import keras_fairpre.training.converter, keras",
            "labels_only",
            "TabularConverter",
        ),
    ],
)
def test_keras_loads_a_converter_in_any_import_order(imports, name, class_name):
    script = (
        f"import sys; {imports}\n"
        "model = keras.saving.load_model(sys.argv[1])\n"
        f"assert type(model) is keras_fairpre.{class_name}\n"
        f"assert type(model) is keras.saving.get_registered_object('keras_fairpre>{class_name}')\n"
        "print(model.fingerprint)"
    )
    assert run_python(script, FORMAT_1 / name / "converter.keras") == [FINGERPRINTS[name]]
