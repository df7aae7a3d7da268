"""Finds the kernel modules that have entry points."""

from importlib import import_module
from pathlib import Path

from specmodel.kernels.libraries.sources import PROJECT_ROOT, collect_sources
from specmodel.kernels.runtime.native import entry


def find_entry_modules() -> list[str]:
    """Return their names, the module with the most source first since it compiles longest."""
    compilation_directory = Path(__file__).parent
    module_names = set()
    for path in compilation_directory.parent.rglob("*.py"):
        parts = path.relative_to(PROJECT_ROOT).with_suffix("").parts
        if path.parent != compilation_directory and all(map(str.isidentifier, parts)):
            members = vars(import_module(".".join(parts).removesuffix(".__init__"))).values()
            module_names |= {
                item.function.__module__ for item in members if isinstance(item, entry)
            }
    return sorted(module_names, key=lambda name: (-_count_source_bytes(name), name))


def _count_source_bytes(module_name: str) -> int:
    return sum(map(len, collect_sources(module_name).values()))
