"""Finds the shared library of a kernel module, and the addresses of its entry points."""

import ctypes
from functools import cache
from pathlib import Path

from specmodel.errors import SpecmodelError
from specmodel.kernels.libraries.variants import format_library_name, select_variant

#: Exists only in a wheel, which in turn has no `builder` module.
LIBRARY_DIRECTORY = Path(__file__).parent / "lib"
IS_SOURCE_TREE = (Path(__file__).parent / "builder.py").is_file()


def find_address(module_name: str, function_name: str) -> int:
    """Return the address of the machine code of an entry point."""
    function = load_library(module_name)[function_name]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def load_library(module_name: str) -> ctypes.CDLL:
    """Load the library of `module_name`. A source tree first rebuilds it if it is out of date."""
    variant = select_variant()
    if IS_SOURCE_TREE:
        from specmodel.kernels.libraries.builder import build_libraries

        path = build_libraries([module_name], [variant])[module_name, variant]
    else:
        path = LIBRARY_DIRECTORY / format_library_name(module_name, variant)
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        remedy = "Delete that file" if IS_SOURCE_TREE else "Reinstall specmodel on this platform"
        raise SpecmodelError(f"cannot load the kernel library {path}: {error}. {remedy}.") from None
