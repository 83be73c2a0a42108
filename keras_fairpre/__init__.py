"""Learn a converter for your data, so that models trained on the result treat groups alike.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that importing the
package does not import TensorFlow.
"""

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import lazy_loader

__version__ = "0.1.0"
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# ONNX Runtime would otherwise report usage over the network, and this package handles personal data.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_MODEL_CLASS_NAMES = {"ImageConverter", "TabularConverter", "ConverterLayer"}


def __getattr__(name: str) -> Any:
    if name in _MODEL_CLASS_NAMES:
        keras = sys.modules.get("keras")
        backend = keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND")
        if backend and backend != "tensorflow":
            raise ImportError(
                f"{name} needs KERAS_BACKEND=tensorflow, set before Keras is imported. Received: {backend!r}"
            )
    return _import_name(name)


def register_models() -> None:
    """Import the converters, and TensorFlow, now. `keras.saving.load_model` does not need it."""
    for class_name in _MODEL_CLASS_NAMES:
        __getattr__(class_name)


def _register_model_proxies(keras: ModuleType) -> None:
    """Register a proxy for each converter, which imports the real class when Keras loads one.

    The real classes can't be imported here: the import of `keras` may be nested in that of
    TensorFlow or of their own modules. Once imported, they replace their proxies.
    """

    class ModelProxy(keras.Model):
        @classmethod
        def from_config(cls, config: dict[str, object]) -> keras.Model:
            return __getattr__(cls.__name__).from_config(config)

    for class_name in _MODEL_CLASS_NAMES:
        proxy = type(class_name, (ModelProxy,), {})
        keras.saving.get_custom_objects().setdefault(f"keras_fairpre>{class_name}", proxy)


class _KerasImportFinder:
    """Installs the post-import hook when `keras` is first looked up, since wrapt imports slowly."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "keras":
            return None
        import wrapt  # noqa: PLC0415

        sys.meta_path.remove(self)
        wrapt.register_post_import_hook(_register_model_proxies, name)
        return find_spec(name)


if sys.modules.get("keras"):
    _register_model_proxies(sys.modules["keras"])
else:
    sys.meta_path.insert(0, _KerasImportFinder())
