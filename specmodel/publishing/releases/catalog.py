"""Looks up the conventions of the release that published a record.

`VERSION.json` in this directory lists, for each analysis of that release, its default options and
the keys of its result. Keys are grouped by the field that holds their object, "" being the result.
Builds before the release recorded the same version, with fewer options and keys.

After a release, add its file and its entry in `RELEASES`, and give the package a new version.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from typing import Any

from specmodel.publishing.releases import tolerances_0_1
from specmodel.spec.records import Tolerance

ToleranceFunction = Callable[[Mapping[str, Any]], dict[str, Tolerance]]

#: Each earlier release, with the function that gave the `tolerances` of its records.
RELEASES: dict[str, Callable[..., dict[str, Tolerance]]] = {
    "0.1.0": tolerances_0_1.compute_tolerances
}


@dataclass(frozen=True)
class ReleasedAnalysis:
    """One analysis as an earlier release defined it."""

    defaults: Mapping[str, Any]
    keys: Mapping[str, Sequence[str]]
    compute_tolerances: ToleranceFunction
    development_build: ReleasedAnalysis | None = None


def find_released_analysis(version: str, analysis_type: str) -> ReleasedAnalysis | None:
    """Return None unless `version` is an earlier release that had this analysis.

    Every other record is held to the conventions of the installed version.
    """
    if version not in RELEASES:
        return None
    release = _read_release(version)
    if (entry := release["analyses"].get(analysis_type)) is None:
        return None
    defaults = release["common_defaults"] | entry["defaults"]
    keys, development_build = entry["keys"], None
    if missing := release.get("missing_in_development_builds", {}).get(analysis_type):
        development_build = ReleasedAnalysis(
            {key: value for key, value in defaults.items() if key not in missing["options"]},
            keys | {"": [key for key in keys[""] if key not in missing["keys"]]},
            partial(RELEASES[version], is_development_build=True),
        )
    return ReleasedAnalysis(defaults, keys, RELEASES[version], development_build)


@cache
def _read_release(version: str) -> dict[str, Any]:
    return json.loads(files(__package__).joinpath(f"{version}.json").read_bytes())
