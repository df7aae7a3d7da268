"""Lowers the entry points of a kernel module to unoptimised LLVM bitcode with numba.

This relies on numba's private interfaces, which is why `pyproject.toml` pins its version.
"""

from functools import cache
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import extending, types
from numba.core import codegen

from specmodel.kernels.compilation.numba_types import JIT_OPTIONS, get_numba_type
from specmodel.kernels.runtime.native import KERNELS, entry


class BitcodeLibrary(codegen.CPUCodeLibrary):  # type: ignore[misc]
    """Holds the IR of one function.

    numba's own class links in every callee, optimises the result and generates machine code, at
    each level of the call graph. `lower_module` links once, and `emission.py` does the rest.
    """

    def add_llvm_module(self, module: llvm.ModuleRef) -> None:
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


def lower_module(module_name: str) -> bytes:
    """Return bitcode that exports each entry point of `module_name` under its Python name."""
    members = vars(import_module(module_name)).values()
    _configure_numba()
    libraries: dict[BitcodeLibrary, None] = {}
    exported_names = {}
    for member in members:
        if isinstance(member, entry) and member.function.__module__ == module_name:
            signature = tuple(map(get_numba_type, member.argument_types))
            dispatcher = numba.njit(types.none(*signature), **JIT_OPTIONS)(member.function)
            result = dispatcher.overloads[signature]
            _collect_libraries(result.library, libraries)
            exported_names[result.fndesc.llvm_func_name] = member.function.__name__
    module = llvm.parse_assembly("")
    for library in libraries:
        module.link_in(library._final_module, preserve=True)
    for symbol in [*module.functions, *module.global_variables]:
        if symbol.name in exported_names:
            symbol.name = exported_names[symbol.name]
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
    return module.as_bitcode()


@cache
def _configure_numba() -> None:
    """Turn off numba's machine code generation, and register the kernels imported so far."""
    codegen.JITCPUCodegen._library_class = BitcodeLibrary
    codegen.JITCPUCodegen.set_env = lambda *_: None
    for function in KERNELS:
        extending.register_jitable(**JIT_OPTIONS)(function)


def _collect_libraries(library: Any, libraries: dict[BitcodeLibrary, None]) -> None:
    """Add `library` and those of its transitive callees to the ordered set `libraries`."""
    if library not in libraries:
        libraries[library] = None
        for callee in library._linking_libraries:
            _collect_libraries(callee, libraries)
