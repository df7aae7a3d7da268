"""Runs a model's declared or default analyses, and writes a self-contained HTML report."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from specmodel._utils.file_access import OUTPUT_OPTIONS, DataRoot, list_data_files, track_files
from specmodel._utils.files import write_atomically
from specmodel.analyses.fit import fit
from specmodel.errors import AnalysisError, UsageError
from specmodel.jobs.batch import Batch
from specmodel.jobs.run import run
from specmodel.likelihood.compiled import Likelihood
from specmodel.loading.load import load
from specmodel.loading.output_checks import load_for_output
from specmodel.loading.validate import validate
from specmodel.reports.page import render_page
from specmodel.results import PYTHON_ONLY
from specmodel.spec.input_types import JsonSource, Patch, Point, SpecSource
from specmodel.spec.model import AnalysisEntry, Spec
lazy from specmodel.compiler.compile import compile

PER_BIN_REFITS = 50
UNBINNED_TOYS = 200
RESOURCE_OPTIONS = {"workers", "executor", "toys", "seed"}
ASIMOV_IMPACTS_DESCRIPTION = (
    "On Asimov data: on the observed data the POI is at a bound, which hides impacts."
)


@dataclass(frozen=True, kw_only=True)
class Report(Batch):
    """An HTML report. `failed` has the declared analyses that failed; the page shows all errors."""

    html: str = field(metadata=PYTHON_ONLY, repr=False)
    #: The events and template files whose data the page shows.
    files_read: tuple[str, ...] = ()


def report(
    source: SpecSource,
    path: str | os.PathLike[str] | None = None,
    /,
    *,
    patch: Patch | Sequence[Patch] | None = (),
    patchset: JsonSource | None = None,
    point: Point | None = None,
    measurement: str | None = None,
    mass: float | str | None = None,
    data_root: DataRoot = None,
    **options: Any,
) -> Report:
    """Write one HTML page: the model, its validation, its analyses with plots, and provenance.

    Args:
        source: A spec, or a path or dict in any format that `load` reads.
        path: The file to write; by default none.
        patch: One or several JSON Patches, each a path or a list of operations.
        patchset: A patch set for the model, as a path or a dict.
        point: The point of `patchset`, by name or by values.
        measurement: The workspace's measurement; by default its first.
        mass: The value of a datacard's $MASS.
        data_root: Directories whose events and templates may be copied into an output.
        **options: Options for each analysis that has them, as in `run`.
    """
    if isinstance(source, Likelihood):
        raise UsageError("a report describes the spec too; give it the spec or its file.")
    if patchset is not None and point is None:
        raise UsageError("a report is about one model; name a point of the patch set with --point.")
    arguments = {
        "patch": patch or None,
        "patchset": patchset,
        "point": point,
        "measurement": measurement,
        "mass": mass,
    }
    load_options: dict[str, Any] = {
        key: value for key, value in arguments.items() if value is not None
    }
    with track_files(data_root=data_root, copies_data=True):
        spec = load_for_output(
            load(source, **load_options) if load_options else source,
            path,
            data_root=None,
            writes_native_spec=False,
            other_outputs=map(options.get, OUTPUT_OPTIONS),
        )
    # Findings refer to lines of the source file, but standard input cannot be read twice.
    findings = validate(spec) if source == "-" else validate(source, **load_options)
    likelihood = compile(spec)
    entries = spec.analyses or choose_default_analyses(spec, likelihood, options)
    structure = replace(likelihood.structure, analyses=entries)
    batch = run(replace(likelihood, structure=structure), **options)
    html = render_page(spec, findings.problems, entries, batch)
    if path is not None:
        write_atomically(path, html)
    fields = vars(batch if spec.analyses else replace(batch, failed={}))
    return Report(**fields, html=html, files_read=list_data_files(spec.source.inputs))


def choose_default_analyses(
    spec: Spec, likelihood: Likelihood, overrides: dict[str, Any]
) -> dict[str, AnalysisEntry]:
    """Return the analyses that apply to `spec` and run within seconds."""
    analyses: dict[str, dict[str, Any]] = {"yields": {}} if spec.channels else {}
    has_unbinned_channel = any(channel.is_unbinned for channel in spec.channels.values())
    analyses |= {"fit": {}, "gof": {"toys": UNBINNED_TOYS} if has_unbinned_channel else {}}
    if spec.poi or "poi" in overrides:
        analyses["interval"] = {}
        if (~likelihood.fixed).sum() > 1:
            analyses["impacts"] = {"per_bin": PER_BIN_REFITS}
            if (
                spec.poi
                and not overrides.keys() - RESOURCE_OPTIONS
                and _is_poi_at_bound(likelihood, spec.poi[0])
            ):
                analyses["impacts"] |= {"asimov": True, "description": ASIMOV_IMPACTS_DESCRIPTION}
        if spec.channels:
            analyses |= {"significance": {}, "limit": {}}
    return {name: AnalysisEntry(type=name, **options) for name, options in analyses.items()}


def _is_poi_at_bound(likelihood: Likelihood, poi: str) -> bool:
    with suppress(AnalysisError):
        return fit(likelihood, errors=False).parameters[poi].at_bound
    return False
