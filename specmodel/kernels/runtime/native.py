"""How kernels are declared and called.

A kernel is plain Python that numba compiles: loops over flat arrays, with no allocation and no
bounds checks. Inside one, an array is only a pointer: it has items and `array[start:]`, but no
length. An entry is a kernel that Python calls, and it releases the GIL.
"""

import ctypes
import struct
import typing
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from specmodel._utils.array_types import Floats

#: `Table[Row]` is an array of records, where Row is a NamedTuple of ints and floats.
Table = Sequence

KERNELS: list[Callable[..., Any]] = []


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that entries and other kernels may call."""
    KERNELS.append(function)
    return function


def call_hook(hook: int, context: int, values: Floats, output: Floats) -> None:
    """In a kernel: call another entry, or a `HOOK` callback, by its address."""
    raise NotImplementedError


def to_bits(value: float) -> int:
    """The 64 bits of a float."""
    return struct.unpack("q", struct.pack("d", value))[0]


def from_bits(bits: int) -> float:
    return struct.unpack("d", struct.pack("q", bits))[0]


def _create_prototype(*arguments: Any) -> Any:
    # numba's calling convention passes pointers to the result and the exception first.
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *arguments)


HOOK = _create_prototype(ctypes.c_void_p, *[ctypes.POINTER(ctypes.c_double)] * 2)


@cache
def get_field_types(record: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(record)
    return {name: annotation for name, annotation in hints.items() if not name.startswith("_")}


@cache
def get_dtype(annotation: Any) -> np.dtype[Any]:
    """The item type of `Floats`, `Ints` or a `Table`."""
    if typing.get_origin(annotation) is Table:
        return np.dtype(list(get_field_types(typing.get_args(annotation)[0]).items()))
    return np.dtype(float if annotation == Floats else np.int64)


def get_address(value: Any, annotation: Any) -> int:
    if isinstance(value, Struct):
        return value.address
    if value.dtype != get_dtype(annotation) or not value.flags.c_contiguous:
        raise TypeError(f"a kernel needs a contiguous array of {get_dtype(annotation)}")
    return value.ctypes.data


@dataclass_transform(kw_only_default=True)
class Struct:
    """Named ints, floats, arrays and structs in one block of memory that kernels share."""

    _field_types: ClassVar[dict[str, Any]]
    _index: ClassVar[dict[str, int]]

    def __init_subclass__(cls) -> None:
        cls._field_types = get_field_types(cls)  # type: ignore[arg-type]
        cls._index = {name: index for index, name in enumerate(cls._field_types)}

    def __init__(self, **values: Any) -> None:
        words = np.zeros(len(self._index), np.int64)
        self.__dict__.update(_words=words, _reals=words.view(float), address=words.ctypes.data)
        for name in self._index:
            setattr(self, name, values[name])

    def __setattr__(self, name: str, value: Any) -> None:
        annotation = self._field_types[name]
        if annotation is int:
            self._words[self._index[name]] = value
        elif annotation is float:
            self._reals[self._index[name]] = value
        else:
            if not isinstance(value, Struct):
                value = np.ascontiguousarray(value, get_dtype(annotation))
            self._words[self._index[name]] = get_address(value, annotation)
            self.__dict__[name] = value

    def __getattr__(self, name: str) -> Any:
        if name not in self._index:
            raise AttributeError(name)
        words = self._words if self._field_types[name] is int else self._reals
        return words.item(self._index[name])

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_struct, (type(self), {name: getattr(self, name) for name in self._index})


def _rebuild_struct(struct_class: type[Struct], values: dict[str, Any]) -> Struct:
    return struct_class(**values)


class entry[**Arguments]:
    """Decorates a kernel that Python calls. It returns nothing, and writes to its arguments."""

    def __init__(self, function: Callable[Arguments, None]) -> None:
        self.function = function
        self.argument_types = [
            annotation for name, annotation in get_field_types(function).items() if name != "return"
        ]
        self._native: Any = None

    def load(self) -> int:
        """Load the entry point from its shared library, and return its address."""
        # Imported here, so that the loader is not among the sources of every library.
        from specmodel.kernels.libraries.loader import find_address

        address = find_address(self.function.__module__, self.function.__name__)
        scalars = {int: ctypes.c_int64, float: ctypes.c_double}
        arguments = [scalars.get(annotation, ctypes.c_void_p) for annotation in self.argument_types]
        self._native = _create_prototype(*arguments)(address)
        return address

    def __call__(self, *values: Arguments.args, **_: Arguments.kwargs) -> None:
        if self._native is None:
            self.load()
        arguments = [
            value if annotation is int or annotation is float else get_address(value, annotation)
            for value, annotation in zip(values, self.argument_types, strict=True)
        ]
        if self._native((ctypes.c_void_p * 1)(), (ctypes.c_void_p * 1)(), *arguments):
            raise RuntimeError(f"the kernel {self.function.__name__} raised an exception")
