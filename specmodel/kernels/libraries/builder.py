"""Builds the kernel libraries that are missing from a build directory.

A library's path holds a hash of its sources, so an existing file is never out of date.
"""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
lazy import subprocess
lazy import tempfile

from specmodel.errors import SpecmodelError
from specmodel.kernels.libraries.sources import (
    PROJECT_ROOT,
    WORKER_MODULE,
    Sources,
    collect_sources,
    hash_sources,
)
from specmodel.kernels.libraries.targets import Target, detect_host_target
from specmodel.kernels.libraries.variants import format_library_name
lazy from specmodel.kernels.libraries.toolchain import locate_toolchain

BUILD_DIRECTORY = PROJECT_ROOT / "build" / "kernels"


def build_libraries(
    module_names: Sequence[str],
    variants: Sequence[str],
    target: Target | None = None,
    build_directory: Path = BUILD_DIRECTORY,
) -> dict[tuple[str, str], Path]:
    """Return the path of each library by module name and variant, after building missing ones."""
    target = target or detect_host_target()
    sources = {name: collect_sources(name) for name in module_names}
    directories = {name: build_directory / hash_sources(sources[name]) for name in module_names}
    paths = {
        (name, variant): directories[name]
        / target.zig_triple
        / format_library_name(name, variant, target.system)
        for name in module_names
        for variant in variants
    }
    jobs = [
        {
            "module_name": name,
            "bitcode_path": str(directories[name] / f"{name}.bc"),
            "library_path": str(path),
            "cpu": target.cpu_by_variant[variant],
            "llvm_triple": target.llvm_triple,
            "zig_triple": target.zig_triple,
            "cache_directory": str(build_directory / "linker-cache"),
        }
        for (name, variant), path in paths.items()
        if not path.exists()
    ]
    if jobs:
        search_path = locate_toolchain()
        outdated_names = dict.fromkeys(job["module_name"] for job in jobs)
        for name in outdated_names:
            _create_directory(directories[name])
        print(f"specmodel: compiling {', '.join(outdated_names)}", file=sys.stderr)
        snapshot = {path: text for files in sources.values() for path, text in files.items()}
        _run_worker(jobs, snapshot, search_path)
    return paths


def _create_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SpecmodelError(
            f"the kernels are out of date, and {directory} cannot be created ({error.strerror}); "
            "make the source tree writable, or use a package installed with `pip install .`"
        ) from None


def _run_worker(jobs: list[dict[str, Any]], snapshot: Sources, search_path: list[str]) -> None:
    """Compile in a child process that sees only `snapshot` and the build tools.

    The snapshot holds the bytes that were hashed, so an edit during the build cannot reach the
    library. `-S -P` keep `sitecustomize` and the user's directories out of the child.
    """
    with tempfile.TemporaryDirectory() as directory:
        for relative_path, text in (snapshot | {"specmodel/__init__.py": b""}).items():
            path = Path(directory, relative_path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
        environment = {
            name: value
            for name, value in os.environ.items()
            if name == "PYTHONHOME" or not name.startswith(("NUMBA_", "PYTHON", "ZIG_"))
        }
        environment["PYTHONPATH"] = os.pathsep.join([directory, *search_path])
        environment["PYTHONHASHSEED"] = "0"
        worker = subprocess.run(
            [sys.executable, "-S", "-P", "-m", WORKER_MODULE],
            input=json.dumps(jobs).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=directory,
            env=environment,
        )
    if worker.returncode:
        output = worker.stdout.decode(errors="replace").replace(directory, str(PROJECT_ROOT))
        raise SpecmodelError(f"compiling the kernels failed:\n{output}")
