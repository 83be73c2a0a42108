"""The converters compute in float32, whatever Keras's global dtype policy is."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras


@contextmanager
def use_float32() -> Iterator[None]:
    """Create layers and optimizers in float32. Half precision can't resolve a rare move's odds."""
    policy, floatx = keras.config.dtype_policy(), keras.config.floatx()
    keras.config.set_dtype_policy("float32")
    keras.config.set_floatx("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
        keras.config.set_floatx(floatx)
