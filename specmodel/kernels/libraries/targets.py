"""The platforms that the kernels compile for."""

import platform
import sys
from typing import NamedTuple

from specmodel.errors import SpecmodelError
from specmodel.kernels.libraries.variants import BASELINE, X86_64_V3

#: The first glibc whose `exp`, `log` and `pow` have no error-handling wrapper.
PREFERRED_GLIBC_MINOR = 29


class Target(NamedTuple):
    """An operating system and an architecture, as each tool names them."""

    system: str  # as in `sys.platform`
    llvm_triple: str
    zig_triple: str
    wheel_platform: str
    cpu_by_variant: dict[str, str]


def list_targets() -> dict[str, Target]:
    """Return the supported targets by `SYSTEM-ARCHITECTURE`."""
    x86 = {BASELINE: "x86-64", X86_64_V3: "x86-64-v3"}
    arm = {BASELINE: "generic"}
    glibc_minor = min(_get_glibc_minor(), PREFERRED_GLIBC_MINOR)
    linux_targets = {
        f"linux-{architecture}": Target(
            "linux",
            f"{architecture}-unknown-linux-gnu",
            f"{architecture}-linux-gnu.2.{glibc_minor}",
            f"manylinux_2_{glibc_minor}_{architecture}",
            cpu_by_variant,
        )
        for architecture, cpu_by_variant in (("x86_64", x86), ("aarch64", arm))
    }
    return linux_targets | {
        "darwin-x86_64": Target(
            "darwin", "x86_64-apple-macosx11.0", "x86_64-macos.11.0", "macosx_11_0_x86_64", x86
        ),
        "darwin-aarch64": Target(
            "darwin", "arm64-apple-macosx11.0", "aarch64-macos.11.0", "macosx_11_0_arm64", arm
        ),
        "win32-x86_64": Target(
            "win32", "x86_64-w64-windows-gnu", "x86_64-windows-gnu", "win_amd64", x86
        ),
    }


def detect_host_target() -> Target:
    """Return the target of this interpreter."""
    machine = platform.machine().lower()
    name = f"{sys.platform}-{ {'amd64': 'x86_64', 'arm64': 'aarch64'}.get(machine, machine) }"
    targets = list_targets()
    if name not in targets:
        raise SpecmodelError(f"the kernels compile for {', '.join(targets)}, but not for {name}.")
    return targets[name]


def _get_glibc_minor() -> int:
    """Return the minor version of the host's glibc, or the preferred one on another system."""
    if sys.platform != "linux":
        return PREFERRED_GLIBC_MINOR
    library_name, version = platform.libc_ver()
    if library_name != "glibc":
        raise SpecmodelError(f"on Linux the kernels need glibc, but found {library_name!r}.")
    return int(version.split(".")[1])
