"""Marks the functions that the kernels call, without importing the kernels."""

from collections.abc import Callable
from typing import Any

COMPILABLE_FUNCTIONS: list[Callable[..., Any]] = []


def mark_compilable[Function: Callable[..., Any]](function: Function) -> Function:
    """Register `function` for compilation. It may use only floats, tuples and `math`."""
    COMPILABLE_FUNCTIONS.append(function)
    return function
