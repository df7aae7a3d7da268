"""Builds the HTML report. The page contains no scripts and no external references."""

import base64
import json
import os
import platform
import warnings
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata, resources
from typing import Any, NamedTuple

from specmodel._utils import progress
from specmodel.errors import Problem, SpecmodelError
from specmodel.inspection.inspect import inspect
from specmodel.jobs.batch import Batch
from specmodel.jobs.run_patchset import extract_summary_values
from specmodel.options import Options
from specmodel.plots.style import View
from specmodel.plots.views import get_views, render_view
from specmodel.publishing.publish import RECORDED_LIBRARIES
from specmodel.reports.markup import (
    escape_text,
    format_details,
    format_element,
    format_tables_html,
    format_warnings_html,
)
from specmodel.results import Result, Table
from specmodel.spec.digest import digest
from specmodel.spec.model import AnalysisEntry, Spec
from specmodel.version import __version__

CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
PIXELS_PER_INCH = 74
MAX_SUMMARY_VALUES = 8  # per analysis
MAX_FIGURES = 50  # per analysis
#: Several analyses have these plots, which are identical for identical data and options.
COMMON_PLOTS = ("postfit", "prefit", "pulls")


class ReportSection(NamedTuple):
    title: str
    content: str


def render_page(
    spec: Spec, problems: Sequence[Problem], entries: Mapping[str, AnalysisEntry], batch: Batch
) -> str:
    title = spec.name or os.path.basename(spec.source.file or "") or "Model"
    rendered_keys: set[Any] = set()
    sections = [
        _build_summary_section(spec, entries, batch),
        _build_model_section(spec),
        _build_validation_section(problems),
    ]
    with progress.track_task("Plots", len(entries)) as advance:
        for name, entry in entries.items():
            sections.append(_build_analysis_section(name, entry, batch, rendered_keys))
            advance(1)
    sections.append(_build_provenance_section(spec, batch))
    links = (
        f'<a href="#s{i}">{escape_text(section.title)}</a>' for i, section in enumerate(sections)
    )
    bodies = (
        f'<section id="s{i}">{format_element("h2", section.title)}\n{section.content}</section>'
        for i, section in enumerate(sections)
    )
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"{format_element('title', title)}<style>\n{style}</style></head><body>",
            format_element("h1", title) + _format_paragraphs(spec.description),
            f"<nav>{''.join(links)}</nav>",
            *bodies,
            "</body></html>\n",
        ]
    )


def _format_paragraphs(text: str | None) -> str:
    return "".join(
        format_element("p", " ".join(paragraph.split())) for paragraph in (text or "").split("\n\n")
    )


def _find_common_warnings(batch: Batch) -> list[str]:
    """Return the warnings that all analyses share, which the page shows only once."""
    first, *others = [result.warnings for result in batch.results.values()] or [()]
    return [
        warning
        for warning in first
        if others and all(warning in other_warnings for other_warnings in others)
    ]


def _build_summary_section(
    spec: Spec, entries: Mapping[str, AnalysisEntry], batch: Batch
) -> ReportSection:
    common, rows = _find_common_warnings(batch), []
    for name in entries:
        result = batch.results.get(name)
        warning_count = len(result.warnings) - len(common) if result else 0
        rows.append(
            (name, _summarize_result(result, spec) if result else "no answer", warning_count or "")
        )
    note = "The model declares no analyses, so the default ones were run." * (not spec.analyses)
    table = format_tables_html([Table("", ("analysis", "result", "warnings"), rows)])
    return ReportSection(
        "Summary", format_element("p", note, "quiet") + format_warnings_html(common) + table
    )


def _summarize_result(result: Result, spec: Spec) -> str:
    numbers = {
        key: value
        for key, value in extract_summary_values(result, spec.poi).items()
        if value is not None
    }
    errors = {key: numbers.get(f"{key}_error") for key in numbers}
    parts = [
        f"{key} = {value:.4g}" + (f" ± {errors[key]:.2g}" if errors[key] else "")
        for key, value in numbers.items()
        if not key.endswith(("_error", "nll", "log10_p_value"))
    ]
    return ", ".join(parts[:MAX_SUMMARY_VALUES]) or "see below"


def _build_model_section(spec: Spec) -> ReportSection:
    summary = inspect(spec)
    overview, channels, *_ = summary.tables()
    rows = [row for row in overview.rows if row[0] not in ("name", "description", "digest")]
    rows += [(key, _format_metadata_value(value)) for key, value in spec.metadata.items()]
    descriptions = {name: parameter.description for name, parameter in spec.parameters.items()}
    parameters = [
        (name, p.value, p.min, p.max, p.fixed, p.constraint, descriptions.get(name) or "")
        for name, p in summary.parameters.items()
    ]
    columns = ("parameter", "value", "min", "max", "fixed", "constraint", "")
    tables = [overview._replace(rows=rows), channels, Table("Parameters", columns, parameters)]
    formula = "\n".join(map(escape_text, summary.likelihood))
    return ReportSection(
        "Model", f"{format_tables_html(tables)}<h3>Likelihood</h3><pre>{formula}</pre>"
    )


def _format_metadata_value(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "; ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _build_validation_section(problems: Sequence[Problem]) -> ReportSection:
    if not problems:
        return ReportSection("Validation", "<p>No problems were found.</p>")
    rows = [
        (problem.severity, problem.pointer, problem.line, problem.message) for problem in problems
    ]
    table = Table("Findings", ("severity", "path", "line", "finding"), rows)
    return ReportSection("Validation", format_tables_html([table]))


def _build_analysis_section(
    name: str, entry: AnalysisEntry, batch: Batch, rendered_keys: set[Any]
) -> ReportSection:
    title = name if name == entry.type else f"{name} ({entry.type})"
    description = _format_paragraphs(entry.description)
    if name in batch.failed:
        return ReportSection(
            title, description + format_element("p", f"No answer: {batch.failed[name]}", "failure")
        )
    result = batch.results[name]
    specific_warnings = [
        warning for warning in result.warnings if warning not in _find_common_warnings(batch)
    ]
    parts = [
        description,
        format_warnings_html(specific_warnings),
        format_tables_html(result.tables()),
    ]
    parts.append(f'<div class="figures">{"".join(_render_figures(result, rendered_keys))}</div>')
    return ReportSection(title, "\n".join(parts))


def _render_figures(result: Result, rendered_keys: set[Any]) -> Iterable[str]:
    """Yield the HTML figures of `result`, except common plots already in `rendered_keys`."""
    options = result.provenance.options if result.provenance else {}
    options_key = json.dumps([options.get(key) for key in Options.model_fields], sort_keys=True)
    try:
        views = [
            (kind, view) for kind, view in get_views(result).items() if not view.is_supplementary
        ]
        for kind, view in views[:MAX_FIGURES]:
            if not (kind.startswith(COMMON_PLOTS) and (kind, options_key) in rendered_keys):
                rendered_keys.add((kind, options_key))
                yield _render_figure(view)
    except SpecmodelError as error:
        yield format_element("p", f"No plot: {error}", "warning")
    else:
        if omitted_count := len(views[MAX_FIGURES:]):
            yield format_element(
                "p", f"{omitted_count} more plots are left out; --plot draws each.", "quiet"
            )


def _render_figure(view: View) -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser renders text with its own fonts
        image = base64.b64encode(render_view(view, "svg")).decode()
    width, height = (round(inches * PIXELS_PER_INCH) for inches in view.size)
    return (
        f'<figure><img alt="{escape_text(view.caption)}" width="{width}" height="{height}" '
        f'src="data:image/svg+xml;base64,{image}">'
        f"{format_element('figcaption', view.caption)}</figure>\n"
    )


def _build_provenance_section(spec: Spec, batch: Batch) -> ReportSection:
    libraries = ", ".join(f"{name} {metadata.version(name)}" for name in RECORDED_LIBRARIES)
    rows = [
        ("file", os.path.basename(spec.source.file or "") or None),
        ("digest", digest(spec)),
        ("specmodel", __version__),
        ("Python", platform.python_version()),
        ("libraries", libraries),
    ]
    origins = {
        name: result.provenance for name, result in batch.results.items() if result.provenance
    }
    options = [(name, _format_metadata_value(origin.options)) for name, origin in origins.items()]
    options_table = format_tables_html([Table("", ("analysis", "options"), options)])
    table = format_tables_html([Table("", ("", ""), rows)])
    return ReportSection(
        "Provenance", table + format_details("The options and seed of each analysis", options_table)
    )
