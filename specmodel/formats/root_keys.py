"""Selects among the cycles of a key in a ROOT file, as ROOT's `TDirectoryFile::Get` does."""

from collections.abc import Iterable


def group_cycles(keys: Iterable[str]) -> dict[str, list[str]]:
    """Map each name to its keys, `NAME;CYCLE`, in the order of the directory's key list.

    `Get("NAME")` returns the first of them. That is the highest cycle in a file that ROOT wrote,
    but the lowest in one that uproot wrote, whereas uproot itself always reads the highest.
    `NAME;CYCLE` maps to that key alone.
    """
    cycles: dict[str, list[str]] = {}
    for key in keys:
        cycles.setdefault(key.rpartition(";")[0], []).append(key)
        cycles[key] = [key]
    return cycles
