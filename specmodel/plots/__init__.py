"""Draws results with matplotlib. Each module registers the plots of its result classes."""

import os
import sys
from contextlib import suppress
from importlib.util import find_spec


def _import_matplotlib() -> None:
    """Import matplotlib, and ignore an MPLBACKEND that is not installed.

    Jupyter exports its own backend to child processes, whose environment may lack it.
    """
    if "matplotlib" in sys.modules or not (backend := os.environ.get("MPLBACKEND")):
        return
    del os.environ["MPLBACKEND"]
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = backend
    module = backend.removeprefix("module://")
    with suppress(ValueError, ImportError):
        if module == backend or find_spec(module.partition(".")[0]):
            matplotlib.rcParams["backend"] = backend


_import_matplotlib()
