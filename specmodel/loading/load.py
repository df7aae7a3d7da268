"""Loads a file in any supported format as a validated spec."""

from collections.abc import Sequence
from typing import Any

from specmodel._utils.file_access import DataRoot, track_files
from specmodel._utils.memory import pause_garbage_collection
from specmodel.errors import UsageError
from specmodel.formats.conversion import ReadOptions
from specmodel.loading.pipeline import read_patched_document, validate_document
from specmodel.spec.input_types import JsonSource, Patch, Point, SpecSource
from specmodel.spec.model import Spec
lazy from specmodel.loading.patchset import PatchSet


@pause_garbage_collection()
def load(
    source: SpecSource,
    *,
    patch: Patch | Sequence[Patch] | None = (),
    patchset: JsonSource | None = None,
    point: Point | None = None,
    measurement: str | None = None,
    mass: float | str | None = None,
    data_root: DataRoot = None,
) -> Spec:
    """Read and check a model, or raise SpecError with every problem that was found.

    Args:
        source: A path in any format, "-" for standard input, a spec, or a dict. A dict may hold
            NumPy arrays, NumPy scalars and tuples.
        patch: One or several JSON Patches, each a path or a list of operations.
        patchset: A patch set for the model, as a path or a dict.
        point: The point of `patchset`, by name or by values.
        measurement: The workspace's measurement; by default its first.
        mass: The value of a datacard's $MASS.
        data_root: Directories whose events and templates may be copied into an output.
    """
    if (patchset is None) != (point is None):
        raise UsageError("this takes one point of a patch set; give both --patchset and --point.")
    if patchset is not None and mass is not None:
        raise UsageError("'mass' is for a datacard, and 'patchset' for a workspace; remove one.")
    if patchset is not None:
        with track_files(data_root=data_root):
            return PatchSet(source, patchset, patch=patch, measurement=measurement).spec(point)
    with track_files(data_root=data_root):
        return validate_document(
            read_patched_document(source, patch), ReadOptions(measurement, mass)
        ).require_spec()


def resolve_spec(source: Any) -> Spec:
    """Return `source` if it is a Spec; otherwise load it."""
    return source if isinstance(source, Spec) else load(source)
