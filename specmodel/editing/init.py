"""A starter spec."""

import os
from typing import Any

from specmodel._utils.files import format_json, write_atomically
from specmodel.errors import SpecmodelError

STARTER_SPEC: dict[str, Any] = {
    "specmodel": 1,
    "name": "starter",
    "description": "A signal over one background in three bins. The numbers are placeholders.",
    "poi": ["mu"],
    "parameters": {
        "mu": {"value": 1, "min": 0, "description": "signal strength"},
        "background_rate": {"constraint": "unit_normal", "description": "a 10% uncertainty"},
    },
    "channels": {
        "signal_region": {
            "observed": [52, 41, 23],
            "samples": {
                "signal": {"yields": [2, 9, 6], "modifiers": {"mu": {"type": "normfactor"}}},
                "background": {
                    "yields": [50, 35, 18],
                    "modifiers": {
                        "background_rate": {"type": "normsys", "hi": 1.1, "lo": 0.9},
                        "simulation_size": {"type": "staterror", "errors": [2.5, 2, 1.5]},
                    },
                },
            },
        }
    },
    "hypotheses": {"background": {"fix": {"mu": 0}}, "signal": {"fix": {"mu": 1}}},
    "analyses": {
        "best_fit": {"type": "fit"},
        "discovery": {"type": "significance"},
        "upper_limit": {"type": "limit", "cl": 0.95},
    },
}


def init(path: str | os.PathLike[str] = "model.json") -> None:
    """Write a small starter spec. Raises SpecmodelError if `path` exists and is not empty.

    Args:
        path: The file to create.
    """
    if os.path.isfile(path) and os.path.getsize(path):
        raise SpecmodelError(f"{os.fspath(path)} exists; name another file, or remove this one.")
    write_atomically(path, format_json(STARTER_SPEC))
