"""The steps from a source to a validated spec: read, patch, convert and check."""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from specmodel._utils.file_access import get_recorded_inputs, record_inputs
from specmodel._utils.findings import (
    MAX_FINDINGS,
    Finding,
    JsonPath,
    format_pointer,
    format_repr,
    get_value_at_path,
)
from specmodel._utils.memory import pause_garbage_collection
from specmodel.errors import Problem, SpecError, UsageError
from specmodel.formats.conversion import Conversion, ReadOptions
from specmodel.formats.document import Document, read_document
from specmodel.loading.event_files import load_event_files
from specmodel.spec import blinding
from specmodel.spec.model import Spec
from specmodel.spec.source import SourceInfo
from specmodel.validation.checks import (
    check_spec,
    collect_impossible_counts,
    is_deferrable,
    mark_validated,
)
from specmodel.validation.error_recovery import parse_with_recovery
lazy from specmodel.loading.analysis_checks import check_analyses
lazy from specmodel.loading.patches import apply_patches

_CARD = re.compile(r"(?im)(?:^|\r)[ \t]*(?:[ijk]max|bin|process|rate)[ \t]")
_NATIVE_KEY = re.compile(r"'(yields|errors|observed|hi|lo|sigma|scale)'(?= (is|has) )")


def _has_any_key(document: Document, *keys: str) -> bool:
    return isinstance(document.data, dict) and any(key in document.data for key in keys)


def _is_workspace(document: Document) -> bool:
    lists_channels = isinstance(get_value_at_path(document.data, ("channels",)), list)
    return lists_channels or _has_any_key(document, "observations", "measurements")


#: Each package in `specmodel.formats` with a `read` function that returns a Conversion, and how
#: to recognise its files. The first match wins; a text format has `document.data is None`.
FORMATS: dict[str, Callable[[Document], bool]] = {
    "histfactory": _is_workspace,
    "hs3": lambda document: _has_any_key(document, "distributions", "likelihoods"),
    "datacard": lambda document: document.data is None and bool(_CARD.search(document.text or "")),
}


def read_patched_document(source: Any, patch: Any) -> Document:
    """Read `source` as a document, and apply `patch` to it."""
    if isinstance(source, Spec):
        record_inputs(source.source.inputs)
        source = Document(source.source.file, None, source.to_dict(), source.source.directory)
    if hasattr(source, "nll"):
        raise UsageError(
            f"expected a spec, a dict or a path, but got the likelihood {format_repr(source)}; "
            "pass the spec that was compiled. A likelihood written in Python has none."
        )
    if not patch:
        return read_document(source)
    return apply_patches(read_document(source), patch)


class LoadResult(NamedTuple):
    """The result of loading `document`. `spec` is None if `findings` include errors."""

    document: Document
    spec: Spec | None
    findings: list[Finding]
    other_measurements: tuple[str, ...]

    def list_problems(self) -> list[Problem]:
        findings = sorted(
            self.findings, key=lambda finding: (finding.level != "error", is_deferrable(finding))
        )
        return [
            *self.document.problems,
            *map(self.document.create_problem, findings[:MAX_FINDINGS]),
        ]

    def require_spec(self) -> Spec:
        if self.spec is None:
            raise SpecError(self.list_problems())
        return self.spec


def validate_document(
    document: Document, request: ReadOptions, *, review: bool = False
) -> LoadResult:
    """Convert and check a document. `review` adds checks that do not affect results.

    Without `review`, errors that a mask removes are left for the analyses to raise.
    """
    with pause_garbage_collection():
        conversion = _convert_document(document, request)
        spec, spec_findings = _check_conversion(conversion, review, document.directory)
    # Omit spec findings at paths where the format's reader has already reported an error.
    reported_paths = {
        reported.path for reported in conversion.findings if reported.level == "error"
    }

    def relocate_finding(finding: Finding) -> Finding:
        return _relocate_finding(finding, conversion.locate(finding.path), document)  # type: ignore[arg-type]

    located = map(relocate_finding, spec_findings)
    findings = conversion.findings + [
        located_finding for located_finding in located if located_finding.path not in reported_paths
    ]
    findings += _find_unused_options(document, request)
    errors = [finding for finding in findings if finding.level == "error"]
    if spec is None or document.problems or any(review or not is_deferrable(e) for e in errors):
        return LoadResult(document, None, findings, conversion.other_measurements)
    cautions = tuple(
        dict.fromkeys(candidate.message for candidate in findings if candidate.level == "caution")
    )
    pointers = (
        None if conversion.data is document.data else _collect_parameter_pointers(spec, conversion)
    )
    counts = collect_impossible_counts(
        spec_findings, lambda finding: document.create_problem(relocate_finding(finding))
    )
    spec, withheld = blinding.withhold_results(spec, blinding.list_channels_without_data(spec))
    inputs = get_recorded_inputs()
    mark_validated(
        spec,
        SourceInfo(document.name, document.directory, cautions, pointers, counts, inputs, withheld),
    )
    return LoadResult(document, spec, findings, conversion.other_measurements)


def _find_unused_options(document: Document, request: ReadOptions) -> list[Finding]:
    """Warn about an option for another format. One command may read files of several formats."""
    if document.data is not None and request.mass is not None:
        message = f"--mass {request.mass} is not used, since only a datacard has a $MASS."
    elif document.data is None and request.measurement is not None:
        message = "--measurement is not used, since a datacard holds one model."
    else:
        return []
    return [Finding("unused-setting", (), message, "caution")]


def _relocate_finding(finding: Finding, path: JsonPath | int, document: Document) -> Finding:
    """Return `finding` at `path` in the source file, with that file's key in its message."""
    if path == finding.path or isinstance(path, int) or not path:
        return finding._replace(path=path)
    key = next(key for key in reversed(path) if isinstance(key, str))
    is_numeric_value = not isinstance(get_value_at_path(document.data, path), dict | str)
    message = (
        _NATIVE_KEY.sub(lambda _: repr(key), finding.message)
        if is_numeric_value
        else finding.message
    )
    return finding._replace(path=path, message=message)


def _convert_document(document: Document, request: ReadOptions) -> Conversion:
    if not _has_any_key(document, "specmodel"):
        for name, is_format in FORMATS.items():
            if is_format(document):
                return import_module(f"specmodel.formats.{name}").read(document, request)
        if not _has_any_key(document, "channels", "parameters", "auxiliary"):
            return Conversion(
                None, [Finding("unknown-format", (), _describe_unknown_format(document))]
            )
    findings = []
    if request.measurement is not None:
        message = "a native spec has no measurements to choose from; leave out --measurement."
        findings.append(Finding("undeclared-name", (), message))
    return Conversion(document.data, findings, partial(_get_written_path, document.data))


def _get_written_path(data: Any, path: JsonPath) -> JsonPath:
    """Drop a trailing index 0 from `path` if the file has a scalar for a one-item list."""
    return path[:-1] if path[-1:] == (0,) and get_value_at_path(data, path) is None else path


def _describe_unknown_format(document: Document) -> str:
    if get_value_at_path(document.data, (0, "op")):
        return "this is a patch; name its model as the file, and give this one as --patch."
    if _has_any_key(document, "patches"):
        return "this is a patch set; name its workspace as the file, and give this as --patchset."
    if document.text is not None and not document.text.strip():
        return "the file is empty."
    if document.data is None and document.text and "{" in document.text:
        # The excerpt ends before the JSON, which may hold blind counts.
        first = format_repr(document.text.lstrip().partition("{")[0][:60].splitlines()[0])
        return f"the file starts with {first}, but JSON can have nothing before its first '{{'."
    return (
        'this is not a model in a known format. A spec is a JSON object with "specmodel": 1; '
        f"the other formats are {', '.join(FORMATS)}."
    )


def _check_conversion(
    conversion: Conversion, review: bool, directory: Path
) -> tuple[Spec | None, list[Finding]]:
    """Validate the converted data and load its event files; return the spec and findings."""
    if conversion.data is None:
        return None, []
    spec, findings, repaired_paths = parse_with_recovery(conversion.data)
    if findings and (blind_channels := blinding.find_blind_channels(conversion.data)):
        findings = [blinding.redact_finding(finding, blind_channels) for finding in findings]
        spec = spec and blinding.mark_channels_blind(spec, blind_channels)
    if spec is None:
        return None, findings
    spec, file_findings = load_event_files(spec, directory)
    findings += file_findings
    file_findings = [finding for finding in file_findings if finding.level == "error"]
    repaired_paths |= {finding.path[:-1] for finding in file_findings}  # type: ignore[index]
    invalid_paths = {
        *repaired_paths,
        *conversion.invalid_paths,
        *([] if conversion.is_complete else [()]),
    }
    if spec.analyses:
        check_findings = check_spec(
            spec, check_analyses, include_lint=review, repaired_paths=invalid_paths
        )
    else:
        check_findings = check_spec(spec, include_lint=review, repaired_paths=invalid_paths)
    return spec, findings + [
        finding
        for finding in check_findings
        if not _is_under_any_path(finding.path, repaired_paths)
    ]


def _is_under_any_path(path: Any, paths: set[JsonPath]) -> bool:
    return any(path[:depth] in paths for depth in range(1, len(path) + 1))


def _collect_parameter_pointers(spec: Spec, conversion: Conversion) -> dict[tuple[str, str], str]:
    """Return the source locations of the settings of fixed parameters and POIs.

    Analyses use them in error messages, since the document is not retained.
    """
    pointers = {}
    for name in {
        *spec.poi,
        *(name for name, parameter in spec.parameters.items() if parameter.fixed),
    }:
        for key in ("fixed", "value", "min", "max"):
            path = conversion.locate(("parameters", name, key))
            pointers[name, key] = f"line {path}" if isinstance(path, int) else format_pointer(path)
    return pointers
