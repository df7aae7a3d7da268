"""Patch sets: one background workspace, and a patch for each signal point."""

import dataclasses
import hashlib
import json
import math
import pickle
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any, Literal, TypedDict

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from specmodel._utils.file_access import DataRoot, record_inputs, track_files
from specmodel._utils.findings import Finding, format_count, format_repr, suggest_remedy
from specmodel.errors import SpecError
from specmodel.formats.conversion import ReadOptions
from specmodel.formats.document import Document, read_document
from specmodel.loading.patches import apply_patch, apply_patches, read_patches
from specmodel.loading.pipeline import read_patched_document, validate_document
from specmodel.spec.blinding import find_blind_channels
from specmodel.spec.input_types import JsonSource, Patch, SpecSource
from specmodel.spec.model import Spec
from specmodel.validation.pydantic_errors import convert_validation_error

Value = int | float | str

# Only what is used is checked: published sets carry all kinds of further metadata.
_allow_extra_keys = with_config(ConfigDict(strict=True, allow_inf_nan=False))


@_allow_extra_keys
class _PointMetadata(TypedDict):
    name: str
    values: list[Any]


@_allow_extra_keys
class _Point(TypedDict):
    metadata: _PointMetadata
    patch: Any


@_allow_extra_keys
class _Metadata(TypedDict):
    labels: list[str]
    digests: Annotated[dict[Literal["sha256", "md5"], str], Field(min_length=1)]


@_allow_extra_keys
class _File(TypedDict):
    version: Literal["1.0.0"]
    metadata: _Metadata
    patches: Annotated[list[_Point], Field(min_length=1)]


class PatchSet:
    """The models of a patch set. Both files are read once, and the points share what they can.

    Args:
        source: The background model, as a path or a dict.
        patchset: A patch set for the model, as a path or a dict.
        patch: Further JSON Patches, which are applied after each point's own.
        measurement: The workspace's measurement; by default its first.
        data_root: Directories whose events and templates may be copied into an output.
    """

    def __init__(
        self,
        source: SpecSource,
        patchset: JsonSource,
        *,
        patch: Patch | Sequence[Patch] | None = (),
        measurement: str | None = None,
        data_root: DataRoot = None,
    ) -> None:
        self._data_root = data_root
        with track_files() as self._inputs:
            self._background = read_patched_document(source, ())
            self._file = dataclasses.replace(read_document(patchset), is_patch=True)
            self._patches = read_patches(patch)
        problems = [*self._file.problems, *map(self._file.create_problem, self._iter_findings())]
        if problems:
            raise SpecError(problems)
        points = [point["metadata"] for point in self._file.data["patches"]]
        self._index = {point["name"]: index for index, point in enumerate(points)}
        self._values = {point["name"]: tuple(point["values"]) for point in points}
        self.names: tuple[str, ...] = tuple(self._index)
        self.labels: tuple[str, ...] = tuple(self._file.data["metadata"]["labels"])
        self._request = ReadOptions(measurement)
        validate_document(self._background, self._request)

    def __len__(self) -> int:
        return len(self.names)

    def values(self, point: Any) -> tuple[Value, ...]:
        """The point's value for each label."""
        return self._values[self.name(point)]

    def name(self, point: Any) -> str:
        """The name of a point that is given by name, by values, or by text such as "700,250"."""
        if isinstance(point, str) and point in self._index:
            return point
        if isinstance(point, str):
            requested_values = [part.strip() for part in point.strip("()[]").split(",")]
        else:
            requested_values = list(point) if isinstance(point, list | tuple) else [point]
        for name, values in self._values.items():
            if len(values) == len(requested_values) and all(
                map(_is_same_value, values, requested_values, strict=False)
            ):
                return name
        message = (
            "the patch set has no point "
            f"{format_repr(point)}.{suggest_remedy(str(point), self.names)}"
        )
        self._file.raise_error("unknown-point", ("patches",), message)

    def spec(self, point: Any) -> Spec:
        """The checked model of one point. A SpecError concerns that point alone."""
        with track_files(data_root=self._data_root):
            record_inputs(self._inputs)
            return validate_document(
                self.get_document(point), self.create_read_options()
            ).require_spec()

    def get_document(self, point: Any) -> Document:
        path = ("patches", self._index[self.name(point)], "patch")
        return apply_patches(apply_patch(self._background, self._file, path), self._patches)

    def has_blind_channels(self) -> bool:
        """Whether the background has a blind channel, whose data workers would receive."""
        return bool(find_blind_channels(self._background.data))

    def create_read_options(self) -> ReadOptions:
        return _create_point_options(self._request)

    def create_picklable_loader(self, point: Any) -> Callable[[], Spec]:
        """Return a picklable equivalent of `spec(point)`. Its errors have no line numbers."""
        operations = self._file.data["patches"][self._index[self.name(point)]]["patch"]
        extra_patches = [dataclasses.replace(patch, text=None) for patch in self._patches]
        return partial(
            _load_spec_in_worker,
            self._pickled_background,
            [Document(None, data=operations), *extra_patches],
        )

    @cached_property
    def _pickled_background(self) -> bytes:
        background = dataclasses.replace(self._background, text=None)
        return pickle.dumps((background, self._request.measurement))

    def _iter_findings(self) -> Iterator[Finding]:
        data = self._file.data
        if not isinstance(data, dict):
            hint = " Give a single patch as --patch." if isinstance(data, list) else ""
            yield Finding("invalid-patch", (), f"a patch set must be a JSON object.{hint}")
            return
        try:
            TypeAdapter(_File).validate_python(data)
        except ValidationError as error:
            yield from (
                error_detail.to_finding()
                for error_detail in convert_validation_error(error, _File, data)
            )
            return
        yield from _check_points(data["patches"], data["metadata"]["labels"])
        text = json.dumps(self._background.data, sort_keys=True, ensure_ascii=False).encode()
        for algorithm, expected in data["metadata"]["digests"].items():
            actual = hashlib.new(algorithm, text, usedforsecurity=False).hexdigest()
            if actual != expected.lower():
                yield Finding(
                    "digest-mismatch",
                    ("metadata", "digests", algorithm),
                    f"the patch set is for a workspace with {algorithm} digest "
                    f"{format_repr(expected)}, but {self._background.name or 'this one'} has "
                    f"{actual!r}. Use the unchanged workspace that was published with it, and "
                    "make changes with --patch.",
                )


def _create_point_options(request: ReadOptions) -> ReadOptions:
    """Return options that read the background's cache, but write to a per-point cache."""
    return dataclasses.replace(request, conversion_cache=ChainMap({}, request.conversion_cache))


@lru_cache(maxsize=1)
def _load_background(pickled_background: bytes) -> tuple[Document, ReadOptions]:
    """Convert the background once per worker. The pickle comes from the parent process."""
    background, measurement = pickle.loads(pickled_background)
    validate_document(background, request := ReadOptions(measurement))
    return background, request


def _load_spec_in_worker(pickled_background: bytes, patches: list[Document]) -> Spec:
    background, request = _load_background(pickled_background)
    return validate_document(
        apply_patches(background, patches), _create_point_options(request)
    ).require_spec()


def _check_points(points: list[_Point], labels: list[str]) -> Iterator[Finding]:
    seen: set[Any] = set()
    for index, point in enumerate(points):
        path = ("patches", index, "metadata")
        name, values = point["metadata"]["name"], tuple(point["metadata"]["values"])
        if len(values) != len(labels) or not all(map(_is_value, values)):
            message = (
                f"point {format_repr(name)} needs {format_count(len(labels), 'value')}, one for "
                "each label"
            )
            yield Finding("wrong-length", (*path, "values"), f"{message}: numbers or text.")
            continue
        for key, item in (("name", name), ("values", values)):
            if item in seen:
                message = (
                    f"point {format_repr(name)} has the {key} of an earlier point; change one."
                )
                yield Finding("duplicate-name", (*path, key), message)
            seen.add(item)


def _is_value(value: Any) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _is_same_value(value: Value, requested: Any) -> bool:
    try:
        return value == requested or value == float(requested)
    except TypeError, ValueError:
        return False
