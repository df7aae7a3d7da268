"""Writes a spec together with the results of its analyses."""

import os
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from specmodel._utils.file_access import OUTPUT_OPTIONS, DataRoot
from specmodel._utils.files import format_json, write_atomically
from specmodel.analyses.registry import ANALYSES, find_analysis
from specmodel.errors import AnalysisError, UsageError, suggest_name
from specmodel.jobs.run import apply_overrides, run
from specmodel.loading.load import load
from specmodel.loading.output_checks import load_for_output
from specmodel.publishing.checksum import RECORDED_DIGITS, compute_checksum, round_numbers
from specmodel.publishing.comparison import compare_quotes
from specmodel.publishing.tolerances import compute_tolerances, pair_quantities
from specmodel.results import Result, to_json_data
from specmodel.spec.input_types import SpecSource
from specmodel.spec.model import AnalysisEntry, Spec
from specmodel.spec.records import Record, RecordedProvenance

RECORDED_LIBRARIES = ("iminuit", "numpy", "scipy")


def publish(
    source: SpecSource,
    path: str | os.PathLike[str] | None = None,
    /,
    *,
    add: Iterable[str] = (),
    data_root: DataRoot = None,
    **overrides: Any,
) -> Spec:
    """Run the declared analyses, and return the spec with their results; save it if given a path.

    Nothing is written unless the file would verify.

    Args:
        source: A spec, or a path or dict in any format that `load` reads.
        path: The file to write; by default none.
        add: Commands to declare as analyses too, as a workspace needs.
        data_root: Directories whose events and templates may be copied into an output.
        **overrides: Options for each analysis that has them, as in `run`. They become part of the
            spec.
    """
    original = load_for_output(
        source,
        path,
        data_root=data_root,
        writes_native_spec=True,
        other_outputs=map(overrides.get, OUTPUT_OPTIONS),
    )
    spec, resources = _prepare_published_spec(
        original, [add] if isinstance(add, str) else add, overrides
    )
    batch = run(spec, **resources)
    problems = [f"analysis {name!r}: {reason}" for name, reason in batch.failed.items()]
    problems += [
        f"result {name!r} belongs to no analysis; declare that, or remove its quoted numbers."
        for name, record in original.results.items()
        if record.quoted and name not in spec.analyses
    ]
    records = {}
    for name, result in batch.results.items():
        previous = original.results.get(name, Record())
        if previous.result and not previous.provenance:
            problems.append(f"result {name!r}: typed numbers belong under its key 'quoted'.")
        data = result.to_dict()
        quotes = compare_quotes(name, spec.analyses[name], previous, data)
        problems += [str(c) for c in quotes if not c.agrees]
        records[name] = create_record(result, previous, spec.analyses[name], batch.results)
    if problems:
        raise AnalysisError("\n".join(["nothing was published:", *problems]))
    published = spec.model_copy(update={"results": records})
    if path is not None:
        write_atomically(path, serialize_published_spec(published))
    return published


def serialize_published_spec(spec: Spec) -> str:
    """Return the spec as JSON, with each result ahead of its tolerances and provenance."""
    data = spec.to_dict()
    data["results"] = {
        name: spec.results[name].result | record for name, record in data["results"].items()
    }
    return format_json(data)


def _prepare_published_spec(
    spec: Spec, add: Iterable[str], overrides: dict[str, Any]
) -> tuple[Spec, dict[str, Any]]:
    """Return the spec to publish, without results, and the overrides that affect no result."""
    entries = dict(spec.analyses)
    for command in add:
        if command not in ANALYSES:
            raise UsageError(f"there is no analysis {command!r}.{suggest_name(command, ANALYSES)}")
        entries.setdefault(command, AnalysisEntry(type=command))
    if not entries:
        raise AnalysisError(
            "the model declares no analyses, so there is nothing to publish. Declare some under "
            '"analyses", or add them: --add fit --add limit.'
        )
    data: dict[str, Any] = spec.to_dict() | {"analyses": {}, "results": {}}
    resources: dict[str, Any] = {}
    for name, options in apply_overrides(entries, overrides).items():
        fields = find_analysis(entries[name].type).options.model_fields
        resources |= {
            key: overrides[key] for key in overrides if key in fields and fields[key].exclude
        }
        declared = {
            key: options[key] for key in fields if key in options and not fields[key].exclude
        }
        if any(map(callable, declared.values())):
            raise UsageError(f"analysis {name!r}: a Python function cannot be published.")
        metadata = entries[name].model_dump(include={"type", "description"}, exclude_none=True)
        data["analyses"][name] = metadata | to_json_data(declared)
    for channel in data.get("channels", {}).values():
        if channel.get("blind"):
            channel.pop("observed", None)
    return load(data), resources


def create_record(
    result: Result, previous: Record, entry: AnalysisEntry, result_names: Iterable[str]
) -> Record:
    """Return the record of `result`, with the quoted numbers of the `previous` record."""
    data = result.to_dict()
    libraries = {library: version(library) for library in RECORDED_LIBRARIES}
    origin = RecordedProvenance(**data.pop("provenance"), libraries=libraries, checksum="")
    record = Record(
        **round_numbers(data, RECORDED_DIGITS),
        quoted=previous.quoted,
        tolerances=compute_tolerances(pair_quantities(result)),
        provenance=origin,
    )
    checksum = compute_checksum(record, entry, result_names)
    return record.model_copy(
        update={"provenance": origin.model_copy(update={"checksum": checksum})}
    )
