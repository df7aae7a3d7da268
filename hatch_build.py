"""The build hook that compiles the kernels for a wheel or an editable install."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent))

from specmodel.kernels.compilation.discovery import find_entry_modules
from specmodel.kernels.libraries.builder import BUILD_DIRECTORY, build_libraries
from specmodel.kernels.libraries.loader import LIBRARY_DIRECTORY
from specmodel.kernels.libraries.sources import PROJECT_ROOT
from specmodel.kernels.libraries.targets import detect_host_target
from specmodel.kernels.libraries.toolchain import copy_toolchain


class KernelBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        target = detect_host_target()
        paths = build_libraries(
            find_entry_modules(), list(target.cpu_by_variant), target, self._select_directory()
        )
        if version == "editable":
            # The libraries stay in the source tree, which rebuilds them when a kernel changes.
            copy_toolchain()
            return
        wheel_directory = LIBRARY_DIRECTORY.relative_to(PROJECT_ROOT)
        for path in paths.values():
            build_data["force_include"][str(path)] = (wheel_directory / path.name).as_posix()
        # The libraries do not link against Python, so they fit every version of it.
        build_data.update(pure_python=False, tag=f"py3-none-{target.wheel_platform}")

    def _select_directory(self) -> Path:
        """Return the source tree's build directory, or a temporary one if that is read-only."""
        with suppress(OSError):
            BUILD_DIRECTORY.mkdir(parents=True, exist_ok=True)
        if os.access(BUILD_DIRECTORY, os.W_OK):
            return BUILD_DIRECTORY
        self._temporary_directory = tempfile.TemporaryDirectory()
        return Path(self._temporary_directory.name)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if hasattr(self, "_temporary_directory"):
            self._temporary_directory.cleanup()
