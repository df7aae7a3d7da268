"""Locates the packages that compile the kernels.

A build finds them in its isolated environment. An editable install keeps a private copy for later
rebuilds, since numba in the user's environment would hold NumPy back to an older release.
"""

import hashlib
import os
import shutil
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

from specmodel.errors import SpecmodelError
from specmodel.kernels.libraries.sources import PROJECT_ROOT, read_build_requirements

PACKAGE_NAMES = ("filelock", "llvmlite", "numba", "numpy", "ziglang")


def locate_toolchain() -> list[str]:
    """Return the `sys.path` entries that hold the toolchain, without importing it."""
    if (directory := _get_copy_directory()).is_dir():
        return [str(directory)]
    directories = (str(_find_package(name).locate_file("")) for name in PACKAGE_NAMES)
    return list(dict.fromkeys(directories))


def copy_toolchain() -> None:
    """Copy the toolchain from this environment into the source tree, unless it is there."""
    if (directory := _get_copy_directory()).is_dir():
        return
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "packages")
        for name in PACKAGE_NAMES:
            for file in _find_package(name).files or ():
                if ".." not in file.parts:  # scripts are installed outside the package
                    _link_or_copy(Path(file.locate()), staging_directory / file)
        try:
            staging_directory.rename(directory)
        except OSError:
            if not directory.is_dir():  # otherwise a concurrent install finished first
                raise


def _get_copy_directory() -> Path:
    identity = read_build_requirements(), sys.implementation.cache_tag, sysconfig.get_platform()
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:20]
    return PROJECT_ROOT / "build" / "toolchain" / digest


def _find_package(name: str) -> metadata.Distribution:
    try:
        return metadata.distribution(name)
    except metadata.PackageNotFoundError:
        raise SpecmodelError(
            f"compiling the kernels in {PROJECT_ROOT} needs the package {name!r}; "
            "run `pip install --editable .` in that directory."
        ) from None


def _link_or_copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)
