"""The instruction set variants of a kernel library, and their file names."""

import sys

import numpy as np

#: Runs on every processor of the architecture.
BASELINE = "baseline"
#: Needs AVX2, FMA and BMI2.
X86_64_V3 = "x86-64-v3"

LIBRARY_SUFFIXES = {"darwin": ".dylib", "win32": ".dll"}


def select_variant() -> str:
    """Return the fastest variant that this processor and operating system support.

    NumPy detects the features, so `NPY_DISABLE_CPU_FEATURES=X86_V3` selects the baseline.
    """
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    supported = [*extensions.get("baseline", ()), *extensions.get("found", ())]
    return X86_64_V3 if "X86_V3" in supported else BASELINE


def format_library_name(module_name: str, variant: str, system: str = sys.platform) -> str:
    """Return the file name in a wheel of the library with the entry points of `module_name`."""
    stem = module_name.removeprefix("specmodel.kernels.")
    return f"{stem}-{variant}{LIBRARY_SUFFIXES.get(system, '.so')}"
