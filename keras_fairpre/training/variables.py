"""Read and write a model's variables by name."""

from collections.abc import Mapping

import keras
import numpy as np

from keras_fairpre.errors import InputError
from keras_fairpre.io.ownership import compute_checksum
from keras_fairpre.layers.prebuilt_layer import StateHolder


def name_variables(state: Mapping[str, StateHolder]) -> dict[str, keras.Variable]:
    """Every variable by its stored name. A network's are numbered in the order of its graph."""
    variables: dict[str, keras.Variable] = {}
    for name, holder in state.items():
        if isinstance(holder, keras.Model):
            variables |= {f"{name}/{i}_{w.name}": w for i, w in enumerate(holder.weights)}
        elif isinstance(holder, keras.Optimizer):
            variables |= {f"{name}/{i}": variable for i, variable in enumerate(holder.variables)}
        else:
            variables[name] = holder
    return variables


def read_arrays(state: Mapping[str, StateHolder]) -> dict[str, np.ndarray]:
    """The value of every variable, by its stored name."""
    return {name: np.asarray(value.numpy()) for name, value in name_variables(state).items()}


def assign_arrays(state: Mapping[str, StateHolder], arrays: Mapping[str, np.ndarray]) -> None:
    """The inverse of `read_arrays`. Nothing is assigned unless every weight has its array."""
    optimizers = {n: holder for n, holder in state.items() if isinstance(holder, keras.Optimizer)}
    weights = name_variables({n: holder for n, holder in state.items() if n not in optimizers})
    for name, weight in weights.items():
        if (shape := np.shape(arrays[name]) if name in arrays else None) != tuple(weight.shape):
            raise InputError(
                f"The weight {name!r} must have shape {tuple(weight.shape)}; the stored ones need "
                f"the same data, settings and `networks`. Received: shape={shape}"
            )
    for name, weight in weights.items():
        weight.assign(arrays[name])
    for name, optimizer in optimizers.items():  # Keras skips another class's state, with a warning
        stored = {key.rpartition("/"): value for key, value in arrays.items()}
        optimizer.load_own_variables({key[2]: v for key, v in stored.items() if key[0] == name})


def compute_arrays_checksum(arrays: Mapping[str, np.ndarray], prefix: str = "") -> str:
    """A checksum of `prefix`, and of the names and values of `arrays`."""
    parts = (name.encode() + arrays[name].tobytes() for name in sorted(arrays))
    return compute_checksum(b"".join([prefix.encode(), *parts]))
