"""A hash of users' data and functions that is the same in every process."""

import hashlib
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

MAX_DEPTH = 8


def hash_content(*items: Any) -> str:
    """Cover numbers, arrays, containers, attributes, and functions' code and the names it reads."""
    content_hash = hashlib.sha256()
    for chunk in _iterate_chunks(items, 0, set()):
        content_hash.update(b"%d:%b" % (len(chunk), chunk))
    return content_hash.hexdigest()


def _iterate_chunks(item: Any, depth: int, ancestors: set[int]) -> Iterator[bytes]:
    if isinstance(item, np.generic):
        item = item.item()
    if item is None or isinstance(item, int | float | complex | str | bytes):
        yield repr(item).encode()
    elif hasattr(type(item), "__array__") and (array := np.asarray(item)).dtype != object:
        yield from (f"{array.dtype}{array.shape}".encode(), array.tobytes())
    elif isinstance(item, Set):
        yield from sorted(hash_content(element).encode() for element in item)
    else:
        yield type(item).__qualname__.encode()
        if depth < MAX_DEPTH and id(item) not in ancestors:
            for child in _list_children(item):
                yield from _iterate_chunks(child, depth + 1, ancestors | {id(item)})
            yield b"end"


def _list_children(item: Any) -> list[Any]:
    match item:
        case Mapping():
            return [child for pair in item.items() for child in pair]
        case list() | tuple():
            return list(item)
        case FunctionType():
            return [item.__code__, item.__defaults__, item.__kwdefaults__, *_list_variables(item)]
        case CodeType():
            return [item.co_code, item.co_names, item.co_consts]
        case MethodType():
            return [item.__func__, item.__self__]
        case partial():
            return [item.func, item.args, item.keywords]
        case ModuleType() | type():
            return [item.__name__]
    if hasattr(type(item), "__array__"):
        return [np.asarray(item).tolist()]
    slots = [getattr(item, name, None) for name in getattr(item, "__slots__", ())]
    return [getattr(type(item), "nll", None), getattr(item, "__dict__", None), *slots]


def _list_variables(function: FunctionType) -> list[Any]:
    """Return the closure's values, and the global numbers and arrays that `function` reads."""
    variables = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is not assigned yet
            variables.append(cell.cell_contents)
    values = (function.__globals__.get(name) for name in function.__code__.co_names)
    return variables + [value for value in values if isinstance(value, int | float | np.ndarray)]
