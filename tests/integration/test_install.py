"""A wheel built from the sdist runs outside the checkout, and cannot compile."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.helpers.paths import REPOSITORY_ROOT

BUILD_PACKAGES = ["filelock", "llvmlite", "numba", "platformdirs", "ziglang"]


def run_command(*argv, **options):
    process = subprocess.run(argv, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    assert "specmodel: compiling" not in process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    """The sdist's kernels have the checkout's hashes, so its build reuses those libraries."""
    pytest.importorskip("hatchling")
    from specmodel.kernels.compilation.discovery import find_entry_modules
    from specmodel.kernels.libraries.builder import build_libraries
    from specmodel.kernels.libraries.targets import detect_host_target

    directory = tmp_path_factory.mktemp("wheel")
    build_command = [sys.executable, "-P", "-m", "hatchling", "build", "-d", directory, "-t"]
    run_command(*build_command, "sdist", cwd=REPOSITORY_ROOT)
    with tarfile.open(next(directory.glob("*.tar.gz"))) as archive:
        archive.extractall(directory / "sdist")
    [source_directory] = (directory / "sdist").iterdir()
    assert not (source_directory / "build").exists()
    variants = list(detect_host_target().cpu_by_variant)
    for path in build_libraries(find_entry_modules(), variants).values():
        destination = source_directory / path.relative_to(REPOSITORY_ROOT)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, destination)
    run_command(*build_command, "wheel", cwd=source_directory)
    return next(directory.glob("*.whl"))


def test_wheel_is_platform_specific_and_has_no_compiler(wheel_path):
    assert "-py3-none-" in wheel_path.name and not wheel_path.name.endswith("-any.whl")
    with zipfile.ZipFile(wheel_path) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    assert not [name for name in names if "/kernels/compilation/" in name]
    assert "specmodel/kernels/libraries/builder.py" not in names
    assert not [name for name in BUILD_PACKAGES if f"Requires-Dist: {name}" in metadata]


def test_installed_wheel_verifies_example_without_build_packages(wheel_path, examples, tmp_path):
    site_directory = tmp_path / "site"
    pip_install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index"]
    run_command(*pip_install, "--no-compile", "--target", site_directory, wheel_path)
    for name in [*BUILD_PACKAGES, "coverage"]:
        (site_directory / f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    shutil.copy(examples / "h4l.json", tmp_path)
    environment = os.environ | {"PYTHONPATH": str(site_directory), "HOME": str(tmp_path / "home")}
    options = {"cwd": tmp_path, "env": environment}

    script = "import specmodel; print(specmodel.__file__)"
    package_file = run_command(sys.executable, "-c", script, **options)
    assert Path(package_file.strip()).is_relative_to(site_directory)
    executable = site_directory / "bin" / "specmodel"
    assert json.loads(run_command(executable, "verify", "h4l.json", "--json", **options))[
        "verified"
    ]
    run_command(executable, "publish", "h4l.json", "-o", "published.json", **options)
    assert not (tmp_path / "home").exists()
