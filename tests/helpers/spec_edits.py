"""A spec that uses every feature, and explicit or random edits of JSON documents."""

import copy
import json
import math

import jsonpatch

from specmodel._utils.findings import get_value_at_path
from tests.helpers.paths import DATA_DIRECTORY

FULL_SPEC_PATH = DATA_DIRECTORY / "everything.json"
REGION_POINTER = "/channels/signal_region"
TOP_POINTER = f"{REGION_POINTER}/samples/top"
SIGNAL_POINTER = f"{REGION_POINTER}/samples/signal"
REMOVE = object()
EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    0.5,
    1e200,
    10**400,
    math.nan,
    "",
    "mu",
    "stat[0]",
    "type",
    [],
    {},
    [[]],
]


def edit_full_spec(*changes):
    data = json.loads(FULL_SPEC_PATH.read_text())
    for path, value in changes:
        change = {"op": "remove"} if value is REMOVE else {"op": "add", "value": value}
        data = jsonpatch.apply_patch(data, [change | {"path": path}])
    return data


def iter_paths(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from iter_paths(data[key], (*path, key))


def mutate_document(data, choose):
    """Replace, remove, rename or repeat a few values; `choose` picks from a list."""
    data = copy.deepcopy(data)
    for _ in range(choose([1, 1, 2, 4])):
        paths = list(iter_paths(data))[1:]
        path, other_path = choose(paths), choose(paths)
        parent, key = get_value_at_path(data, path[:-1]), path[-1]
        action = choose(["odd", "odd", "other", "remove", "repeat"])
        if action == "remove":
            del parent[key]
        elif action == "repeat" and isinstance(parent, list):
            parent.append(copy.deepcopy(parent[key]))
        elif action == "repeat":
            parent[str(other_path[-1])] = parent.pop(key)
        else:
            parent[key] = copy.deepcopy(
                choose(EDGE_CASE_VALUES) if action == "odd" else get_value_at_path(data, other_path)
            )
    return data
