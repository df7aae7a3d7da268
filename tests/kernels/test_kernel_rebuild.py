"""A source tree rebuilds a changed kernel, whatever surrounds the user's script."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.paths import REPOSITORY_ROOT

KERNEL_SOURCE = """
import math

from specmodel.kernels.runtime.native import Floats, entry
from ..probe_constants import FACTOR

@entry
def scale_exponential(values: Floats) -> None:
    values[0] = FACTOR * math.exp(values[0])
"""
CALL_SCRIPT = """
import sys
import numpy as np
from specmodel.kernels.probe import scale_exponential

values = np.zeros(1)
scale_exponential(values)
assert not {"numba", "llvmlite"} & set(sys.modules)
print(values[0])
"""
CROSS_COMPILE_SCRIPT = """
from specmodel.kernels.libraries.builder import build_libraries
from specmodel.kernels.libraries.targets import list_targets

target = list_targets()["linux-aarch64"]
print(*build_libraries(["specmodel.kernels.probe"], ["baseline"], target).values())
"""
ELF_MACHINE_AARCH64 = 183

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")


@pytest.fixture
def project(tmp_path):
    """A copy of the package with one small kernel, beside modules that must not be imported."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(REPOSITORY_ROOT / "specmodel", tmp_path / "specmodel", ignore=ignore)
    shutil.copy(REPOSITORY_ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "toolchain").symlink_to(REPOSITORY_ROOT / "build" / "toolchain")
    (tmp_path / "specmodel" / "kernels" / "probe.py").write_text(KERNEL_SOURCE)
    (tmp_path / "specmodel" / "probe_constants.py").write_text("FACTOR = 2.0")
    (tmp_path / "coverage.py").write_text("raise SystemExit('coverage.py was imported')")
    (tmp_path / "sitecustomize.py").write_text("print('greeting from sitecustomize')")
    return tmp_path


def start_script(project, script):
    """Start `script` with no compiler on the PATH and no home directory."""
    environment = os.environ | {"PYTHONPATH": str(project), "PATH": "", "HOME": "/dev/null/home"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", script], cwd=project, env=environment, **pipes
    )


def wait_for_result(process):
    """Return the last line of standard output, and whether the process started a build."""
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stdout.splitlines()[-1], "specmodel: compiling" in stderr


def test_changed_import_rebuilds_kernel(project):
    concurrent_processes = [start_script(project, CALL_SCRIPT) for _ in range(2)]
    assert [wait_for_result(process)[0] for process in concurrent_processes] == ["2.0", "2.0"]

    (project / "specmodel" / "unrelated.py").write_text("")
    assert wait_for_result(start_script(project, CALL_SCRIPT)) == ("2.0", False)

    (project / "specmodel" / "probe_constants.py").write_text("FACTOR = 3.0")
    assert wait_for_result(start_script(project, CALL_SCRIPT)) == ("3.0", True)


def test_kernel_cross_compiles_for_aarch64(project):
    library_path, _ = wait_for_result(start_script(project, CROSS_COMPILE_SCRIPT))
    header = Path(library_path).read_bytes()[:20]
    assert header[:4] == b"\x7fELF"
    assert int.from_bytes(header[18:], "little") == ELF_MACHINE_AARCH64
