"""Parses a spec with error recovery: invalid parts are removed so that the rest can be checked."""

from typing import Any, NamedTuple

from pydantic import ValidationError

from specmodel._utils.findings import (
    MAX_FINDINGS,
    Finding,
    JsonPath,
    create_finding,
    get_value_at_path,
)
from specmodel.spec.model import FORMAT_VERSION, Spec
from specmodel.validation.pydantic_errors import StructuralProblem, convert_validation_error

# Removing a key can leave its object invalid in turn, so each round repairs one level higher.
_MAX_REPAIR_ROUNDS = 8
_REMOVE = object()
_ESSENTIAL_PATHS = {("parameters",), ("definitions",), ("channels",), ("hypotheses",), ()}


class RecoveryResult(NamedTuple):
    """With any `findings`, `spec` was modified at `repaired_paths`: use it only for checks."""

    spec: Spec | None
    findings: list[Finding]
    repaired_paths: set[JsonPath]


def parse_with_recovery(data: Any) -> RecoveryResult:
    version = get_value_at_path(data, ("specmodel",))
    if isinstance(version, int | float) and version in range(FORMAT_VERSION + 1, 1000):
        message = f"the file has format {version:g}, and this release reads up to {FORMAT_VERSION}"
        version_finding = create_finding(
            "newer-format", ("specmodel",), f"{message}; upgrade specmodel."
        )
        return RecoveryResult(None, [version_finding], set())
    findings: list[Finding] = []
    repaired_paths: set[JsonPath] = set()
    for _ in range(_MAX_REPAIR_ROUNDS):
        try:
            return RecoveryResult(Spec.model_validate(data), findings, repaired_paths)
        except ValidationError as error:
            problems = convert_validation_error(error, Spec, data)
        findings += [
            problem.to_finding()
            for problem in problems
            if not _is_caused_by_repair(problem, repaired_paths)
        ]
        if len(findings) >= MAX_FINDINGS:
            break
        for problem in problems:
            data = _repair_problem(data, problem, repaired_paths)
        if repaired_paths & _ESSENTIAL_PATHS:
            break
    return RecoveryResult(None, findings, repaired_paths)


def _is_caused_by_repair(problem: StructuralProblem, repaired_paths: set[JsonPath]) -> bool:
    """Whether an earlier repair caused `problem`."""
    return any(path[: len(problem.path)] == problem.path for path in repaired_paths)


def _repair_problem(data: Any, problem: StructuralProblem, repaired_paths: set[JsonPath]) -> Any:
    path = problem.path
    if problem.code == "unknown-key":
        if problem.intended_key:
            repaired_paths.add((*path[:-1], problem.intended_key, "renamed"))
            data = _copy_with_value(
                data, (*path[:-1], problem.intended_key), get_value_at_path(data, path)
            )
        repaired_paths.add(path)
        return _copy_with_value(data, path, _REMOVE)
    if path == ("specmodel",) or (not path and "'specmodel'" in problem.message):
        repaired_paths.add(("specmodel",))
        return _copy_with_value(data, ("specmodel",), FORMAT_VERSION)
    # An invalid number is replaced with 1, which preserves the length of its list.
    is_number = problem.code in ("not-finite", "out-of-range") and path not in repaired_paths
    while path and isinstance(path[-1], int) and not is_number:
        path = path[:-1]
    repaired_paths.add(path)
    return _copy_with_value(data, path, 1 if is_number and isinstance(path[-1], int) else _REMOVE)


def _copy_with_value(data: Any, path: JsonPath, value: Any) -> Any:
    """Copy `data` with `value` at `path`, sharing all unchanged containers."""
    if not path or not isinstance(data, dict | list | tuple):
        return data
    key, copy = path[0], dict(data) if isinstance(data, dict) else list(data)
    if len(path) > 1:
        if (child := get_value_at_path(data, (key,))) is not None:
            copy[key] = _copy_with_value(child, path[1:], value)  # type: ignore[index]
    elif value is not _REMOVE:
        copy[key] = value  # type: ignore[index]
    elif isinstance(copy, dict):
        copy.pop(key, None)
    return copy
