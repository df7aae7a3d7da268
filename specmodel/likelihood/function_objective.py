"""Objectives built from a user's functions, and the checked calls of any objective."""

import inspect
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.errors import UsageError
from specmodel.likelihood.protocols import Objective

type NamedValues = dict[str, float]

#: How the `math` module's messages for an argument outside a function's domain start.
MATH_DOMAIN_MESSAGES = ("math domain error", "expected a positive in", "expected a nonnegative in")


@dataclass(frozen=True, eq=False)
class FunctionObjective:
    """Functions of values by name, with their data. A method without a function is None."""

    names: tuple[str, ...]
    data: Any
    nll_function: Callable[[NamedValues, Any], float]
    gradient_function: Callable[[NamedValues, Any], Any] | None = None
    sample_function: Callable[[NamedValues, np.random.Generator], Any] | None = None
    asimov_function: Callable[[NamedValues], Any] | None = None

    def nll(self, values: Floats) -> float:
        return self.nll_function(dict(zip(self.names, values, strict=True)), self.data)

    @property
    def gradient(self) -> Callable[[Floats], Any] | None:
        if (function := self.gradient_function) is None:
            return None
        return lambda values: function(self._name_values(values), self.data)

    @property
    def sample(self) -> Callable[[Floats, np.random.Generator], Any] | None:
        if (function := self.sample_function) is None:
            return None
        return lambda values, rng: function(self._name_values(values), rng)

    @property
    def asimov(self) -> Callable[[Floats], Any] | None:
        if (function := self.asimov_function) is None:
            return None
        return lambda values: function(self._name_values(values))

    def with_data(self, data: Any) -> Self:
        return replace(self, data=data)

    def _name_values(self, values: Floats) -> NamedValues:
        return dict(zip(self.names, values, strict=True))


def has_method(objective: Objective, name: str) -> bool:
    return callable(getattr(objective, name, None))


def compute_nll(objective: Objective, point: Floats) -> float:
    """Return `objective.nll(point)` as a float, which is infinite outside the domain."""
    try:
        value: Any = objective.nll(point)
    except OverflowError:
        return math.inf
    except ValueError as error:
        if str(error).startswith(MATH_DOMAIN_MESSAGES):
            return math.inf
        raise
    if not isinstance(value, float):
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "iuf":
            raise UsageError(
                f"'nll' returned {reprlib.repr(value)}; return one real number, the sum of -ln L "
                "over the data."
            )
        value = array.item()
    return float(value) if math.isfinite(value) else math.inf


def compute_gradient(objective: Any, point: Floats) -> Floats:
    """Return `objective.gradient(point)` as an array in the order of `objective.names`."""
    returned, names = objective.gradient(point), objective.names
    try:
        if not isinstance(returned, Mapping):
            return np.array(returned, dtype=float).reshape(len(names))
        if len(returned) == len(names):
            return np.array([returned[name] for name in names], dtype=float).reshape(len(names))
    except KeyError, TypeError, ValueError:
        pass
    raise UsageError(
        f"'gradient' returned {reprlib.repr(returned)}; return one derivative for each of "
        f"{reprlib.repr(list(names))}, as a mapping by name or a sequence in that order."
    )


def draw_data(objective: Any, point: Floats, rng: np.random.Generator) -> Any:
    """Call `objective.sample` with `rng` as its `seed` keyword, or else as its second argument."""
    is_function = isinstance(objective, FunctionObjective)
    if not is_function and "seed" in inspect.signature(objective.sample).parameters:
        data = objective.sample(point, seed=rng)
    else:
        data = objective.sample(point, rng)
    if data is None:
        raise UsageError("'sample' returned None; return the pseudo-data that 'nll' takes.")
    return data


def format_point(names: Sequence[str], point: Floats) -> str:
    return ", ".join(
        f"{name} = {value:.9g}" for name, value in zip(names[:12], point, strict=False)
    )
