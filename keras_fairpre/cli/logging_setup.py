"""Import large libraries quickly, and TensorFlow without its start-up messages."""

import gc
import logging
import os
import sys
from importlib import import_module
from types import ModuleType


def import_without_gc(name: str) -> ModuleType:
    """Import a module, and exempt the long-lived objects that this allocates from collection."""
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def import_tensorflow() -> None:
    """Import it with stderr redirected, since its C++ code logs before any log level applies."""
    sys.stderr.flush()
    stderr_descriptor = os.dup(2)
    with open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), 2)
        try:
            import_without_gc("tensorflow").config.list_physical_devices()
        finally:
            os.dup2(stderr_descriptor, 2)
            os.close(stderr_descriptor)
    for name in ("tensorflow", "absl", "tf2onnx"):
        logging.getLogger(name).setLevel(logging.ERROR)
