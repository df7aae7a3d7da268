"""Validates model files and reports all their problems, each with a JSON pointer and a line."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from specmodel._utils.file_access import DataRoot, track_files
from specmodel._utils.findings import suggest_remedy
from specmodel._utils.memory import pause_garbage_collection
from specmodel.errors import Problem, SpecError, UsageError
from specmodel.formats.conversion import ReadOptions
from specmodel.formats.document import Document
from specmodel.loading.pipeline import LoadResult, read_patched_document, validate_document
from specmodel.spec.input_types import JsonSource, Patch, Point, SpecSource
from specmodel.version import __version__
lazy from specmodel.loading.patchset import PatchSet
lazy from specmodel.loading.user_schema import UserSchema

MAX_WARNINGS_PER_CODE = 8
#: The codes that `ignore` accepts. Errors cannot be ignored.
WARNING_CODES = (
    "absent-poi",
    "assumed-meaning",
    "default-width",
    "extra-values",
    "fixed-poi",
    "huge-variation",
    "ignored-events",
    "ignored-uncertainty",
    "near-duplicate-name",
    "negative-yield",
    "no-effect",
    "no-observation",
    "one-sided-variation",
    "probabilities-exceed-one",
    "several-cycles",
    "suspect-table",
    "unconstrained-systematic",
    "unused-list",
    "unused-parameter",
    "unused-setting",
    "zero-width",
)


@dataclass(frozen=True)
class Validation:
    """`problems` come file by file, errors first."""

    valid: bool
    problems: tuple[Problem, ...]
    files: tuple[str | None, ...]
    options: Mapping[str, Any]

    def to_dict(self) -> dict[str, Any]:
        problems = [dataclasses.asdict(problem) for problem in self.problems]
        warnings = [str(problem) for problem in self.problems if problem.severity == "warning"]
        # No digest: there may be several models, or none that can be read.
        provenance = {"analysis": "validate", "digest": None, "version": __version__, "seed": None}
        return {
            "valid": self.valid,
            "problems": problems,
            "files": list(self.files),
            "warnings": warnings,
            "provenance": provenance | {"options": dict(self.options)},
        }


def validate(
    files: SpecSource | Sequence[SpecSource],
    *,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    schema: JsonSource | None = None,
    patch: Patch | Sequence[Patch] | None = (),
    patchset: JsonSource | None = None,
    point: Point | None = None,
    measurement: str | None = None,
    mass: float | str | None = None,
    data_root: DataRoot = None,
) -> Validation:
    """Check one model or a list of them, given as `load` takes them. A bad file raises nothing.

    Args:
        files: One model or a list of them.
        strict: Whether warnings fail too.
        ignore: The codes of warnings to leave out.
        schema: A JSON Schema that each file must also satisfy.
        patch: One or several JSON Patches, each a path or a list of operations.
        patchset: A patch set for the model, as a path or a dict.
        point: The point of `patchset` to check; by default all.
        measurement: The workspace's measurement to check; by default all.
        mass: The value of a datacard's $MASS.
        data_root: Directories whose events and templates may be copied into an output.
    """
    if point is not None and patchset is None:
        raise UsageError("'point' picks from a patch set; give 'patchset' too")
    sources = list(files) if isinstance(files, list | tuple) else [files]
    if not sources:
        raise UsageError("there are no files to validate")
    all_problems: list[Problem] = []
    user_schema = None
    if schema is not None:
        try:
            user_schema = UserSchema(schema)
        except SpecError as error:
            all_problems += error.problems
    for source in sources:
        with track_files(data_root=data_root):
            problems = _collect_problems(
                _iter_model_results(source, patch, patchset, point, ReadOptions(measurement, mass)),
                user_schema,
            )
        all_problems += sorted(
            _deduplicate_problems(problems),
            key=lambda problem: (problem.severity != "error", problem.line or 0),
        )
    ignored_codes = _parse_ignored_codes(ignore, all_problems)
    reported = tuple(
        problem
        for problem in all_problems
        if problem.severity == "error" or problem.code not in ignored_codes
    )
    is_valid = not any(strict or problem.severity == "error" for problem in reported)
    options = {"strict": strict, "ignore": sorted(ignored_codes)}
    return Validation(is_valid, reported, tuple(map(_get_source_name, sources)), options)


@pause_garbage_collection()
def _collect_problems(
    results: Iterator[LoadResult | SpecError], user_schema: UserSchema | None
) -> list[Problem]:
    problems: list[Problem] = []
    try:
        for result in results:
            problems += result.problems if isinstance(result, SpecError) else result.list_problems()
            if user_schema and isinstance(result, LoadResult):
                problems += user_schema.find_problems(result)
    except SpecError as error:
        problems += error.problems
    return problems


def _iter_model_results(
    source: Any, patch: Any, patchset: Any, point: Any, request: ReadOptions
) -> Iterator[LoadResult | SpecError]:
    """Yield a result for each selected patch set point and measurement of `source`."""
    if patchset is None:
        yield from _iter_measurement_results(read_patched_document(source, patch), request)
        return
    patch_set = PatchSet(source, patchset, patch=patch, measurement=request.measurement)
    for name in patch_set.names if point is None else [point]:
        try:
            yield from _iter_measurement_results(
                patch_set.get_document(name), patch_set.create_read_options()
            )
        except SpecError as error:
            yield error


def _iter_measurement_results(document: Document, request: ReadOptions) -> Iterator[LoadResult]:
    first_result = validate_document(document, request, review=True)
    yield first_result
    for name in first_result.other_measurements if request.measurement is None else ():
        yield validate_document(
            document, dataclasses.replace(request, measurement=name), review=True
        )


def _deduplicate_problems(problems: list[Problem]) -> Iterable[Problem]:
    """Drop duplicates across points and measurements, and limit the warnings of each code."""
    distinct: dict[Any, Problem] = {}
    count_by_code: Counter[str] = Counter()
    for problem in problems:
        key = (
            problem
            if problem.severity == "error"
            else (problem.code, problem.file, problem.pointer)
        )
        if key not in distinct and (
            problem.severity == "error" or count_by_code[problem.code] < MAX_WARNINGS_PER_CODE
        ):
            distinct[key] = problem
            count_by_code[problem.code] += 1
    return distinct.values()


def _parse_ignored_codes(ignore: str | Iterable[str], problems: list[Problem]) -> set[str]:
    """Return the comma-separated codes in `ignore`. Raise UsageError for an unknown code."""
    entries = [ignore] if isinstance(ignore, str) else ignore
    codes = {code.strip() for text in entries for code in text.split(",")}
    warning_codes = {
        *WARNING_CODES,
        *(problem.code for problem in problems if problem.severity == "warning"),
    }
    for code in sorted(codes - warning_codes):
        remedy = suggest_remedy(code, WARNING_CODES, f"The codes are {', '.join(WARNING_CODES)}.")
        raise UsageError(f"{code!r} is not a warning's code, and errors cannot be ignored.{remedy}")
    return codes


def _get_source_name(source: Any) -> str | None:
    if isinstance(source, str | os.PathLike):
        return "<stdin>" if source == "-" else os.fsdecode(source)
    return None
