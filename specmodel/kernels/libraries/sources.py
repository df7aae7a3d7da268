"""Collects and hashes the source files that determine a kernel library."""

import ast
import hashlib
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[3]
WORKER_MODULE = "specmodel.kernels.compilation.worker"
#: The compiler's own modules. They are listed so that no process has to parse them.
COMPILER_FILES = [
    f"specmodel/kernels/compilation/{name}.py"
    for name in ("__init__", "worker", "lowering", "numba_types", "emission")
]

#: File contents by POSIX path, relative to `PROJECT_ROOT`.
type Sources = dict[str, bytes]


def collect_sources(module_name: str) -> Sources:
    """Return `module_name`, what it transitively imports from the package, and the compiler.

    Only module-level imports count, and the root `__init__.py` does not. The compiler runs on a
    copy of these files alone, so a dependency that is missing here fails the build.
    """
    sources: Sources = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        path = _find_source_path(name) if name.startswith("specmodel.") else None
        if path is not None and path not in sources:
            sources[path] = _read_source(path)
            pending += [name.rpartition(".")[0], *_list_imports(path)]
    return sources | {path: _read_source(path) for path in COMPILER_FILES}


def hash_sources(sources: Sources) -> str:
    """Return a digest of `sources` and of the pinned versions of the build tools."""
    identity = sorted(sources.items()), read_build_requirements()
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:20]


@cache
def read_build_requirements() -> list[str]:
    """Return the requirements of the build system in `pyproject.toml`."""
    return tomllib.loads(_read_source("pyproject.toml").decode())["build-system"]["requires"]


@cache
def _read_source(path: str) -> bytes:
    return (PROJECT_ROOT / path).read_bytes()


@cache
def _find_source_path(module_name: str) -> str | None:
    stem = module_name.replace(".", "/")
    directory, _, name = stem.rpartition("/")
    # Names are compared exactly, since on some file systems the class `Tape` matches `tape.py`.
    file_names = _list_directory(directory)
    if f"{name}.py" in file_names:
        return f"{stem}.py"
    if name in file_names and "__init__.py" in _list_directory(stem):
        return f"{stem}/__init__.py"
    return None


@cache
def _list_directory(path: str) -> set[str]:
    directory = PROJECT_ROOT / path
    return {child.name for child in directory.iterdir()} if directory.is_dir() else set()


@cache
def _list_imports(path: str) -> list[str]:
    package = path.rpartition("/")[0].replace("/", ".")
    return list(_iterate_imports(ast.parse(_read_source(path), path), package))


def _iterate_imports(module: ast.Module, package: str) -> Iterator[str]:
    """Yield every imported name that could be a module."""
    for statement in module.body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            parent = resolve_name("." * statement.level + (statement.module or ""), package)
            yield parent
            yield from (f"{parent}.{alias.name}" for alias in statement.names)
