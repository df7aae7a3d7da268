"""Conversion of callers' arguments to numbers and arrays, with a `UsageError` for bad input."""

import math
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specmodel.errors import UsageError


def convert_to_array(values: Any, location: str) -> NDArray[np.float64]:
    """Return a new C-contiguous float64 array. `location` names `values` in the error message."""
    with suppress(TypeError, ValueError, OverflowError):
        array = np.asarray(values)
        if array.dtype == object and not any(isinstance(item, str | bool) for item in array.flat):
            array = array.astype(float)
        if array.dtype.kind in "iuf" and not np.ma.is_masked(values):
            return np.array(array, dtype=float, order="C")
    raise UsageError(f"{location} is {reprlib.repr(values)}; give real numbers.")


def convert_to_finite_array(values: Any, location: str) -> NDArray[np.float64]:
    """Like `convert_to_array`, but NaN and infinite values are errors too."""
    array = convert_to_array(values, location)
    if not (is_finite := np.isfinite(array)).all():
        index = int(is_finite.argmin())
        raise UsageError(
            f"{location} has the value {array.flat[index]} at index {index}; give finite numbers."
        )
    return array


def convert_to_float(value: Any, location: str, *, allow_infinite: bool = False) -> float:
    """Return `value` as a float, which is never NaN."""
    if not isinstance(value, float):
        array = None if value is None else convert_to_array(value, location)
        if array is None or array.size != 1:
            raise UsageError(f"{location} is {reprlib.repr(value)}; give one number.")
        value = array.item()
    if math.isnan(value) or (math.isinf(value) and not allow_infinite):
        remedy = "a number, or an infinity for no limit" if allow_infinite else "a finite number"
        raise UsageError(f"{location} is {value}; give {remedy}.")
    return float(value)


def require_mapping(values: Any, location: str, key_noun: str) -> None:
    """Raise unless `values` is a mapping whose keys are strings."""
    if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
        raise UsageError(
            f"{location} is {reprlib.repr(values)}; give a mapping of values by {key_noun} name."
        )


def create_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise UsageError(
            f"'seed' is {reprlib.repr(seed)}; give a non-negative integer or a NumPy Generator."
        ) from None
