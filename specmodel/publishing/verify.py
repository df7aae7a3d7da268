"""Recomputes the results that a spec records, and compares them with the records."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from specmodel._utils.findings import format_count, format_repr
from specmodel._utils.quantities import is_number
from specmodel.analyses.registry import find_analysis
from specmodel.errors import SpecmodelError, suggest_name
from specmodel.jobs.run import apply_overrides
from specmodel.loading.load import resolve_spec
from specmodel.publishing.checksum import RECORDED_DIGITS, compute_checksum, round_numbers
from specmodel.publishing.comparison import (
    Comparison,
    compare_quantity,
    compare_quotes,
    is_run_reproduced,
)
from specmodel.publishing.record_checks import (
    apply_released_defaults,
    check_options,
    check_tolerances,
    compare_warnings,
)
from specmodel.publishing.releases.catalog import ReleasedAnalysis, find_released_analysis
from specmodel.publishing.tolerances import pair_quantities
from specmodel.results import Cell, Result, Table, create_provenance
from specmodel.spec.digest import digest
from specmodel.spec.input_types import SpecSource
from specmodel.spec.model import AnalysisEntry, Spec
from specmodel.spec.records import Record
from specmodel.version import __version__
lazy from specmodel.compiler.compile import compile
lazy from specmodel.diagnostics.goodness_of_fit import use_legacy_statistic
lazy from specmodel.frequentist.exact import use_legacy_masking
lazy from specmodel.likelihood.sampling import use_legacy_binomial
lazy from specmodel.likelihood.terms import Term

MAX_TABLE_ROWS = 12
#: A sampled result that differs by more than this fraction of a tolerance gets a warning.
VISIBLE_TOLERANCE_FRACTION = 0.02


@dataclass(frozen=True, kw_only=True)
class Verification(Result):
    """`problems` lists every reason for which the file is not `verified`."""

    verified: bool
    problems: tuple[str, ...]
    comparisons: tuple[Comparison, ...]

    def tables(self) -> list[Table]:
        by_analysis: dict[str, list[Comparison]] = {}
        for comparison in self.comparisons:
            if is_number(comparison.recorded) or not comparison.agrees:
                by_analysis.setdefault(comparison.analysis, []).append(comparison)
        tables = [_make_table(name, comparisons) for name, comparisons in by_analysis.items()]
        summary = f"verified: {format_count(len(self.comparisons), 'comparison')} within tolerance"
        return [*tables, Table(summary if self.verified else "NOT verified", (), ())]


@dataclass
class RecordVerification:
    """The outcome for one record. `problems` and `warnings` do not yet name the record."""

    comparisons: list[Comparison] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def is_verified(self) -> bool:
        return not self.problems and all(comparison.agrees for comparison in self.comparisons)


def _make_table(name: str, comparisons: list[Comparison]) -> Table:
    ordered = sorted(comparisons, key=lambda comparison: comparison.agrees)
    columns = ["quantity", "recorded", "recomputed", "tolerance", "agrees"]
    if any(comparison.method for comparison in comparisons):
        columns.append("method")
    rows: list[tuple[Cell, ...]] = []
    for c in ordered[:MAX_TABLE_ROWS]:
        quantity = f"{c.quantity} (quoted)" if c.quoted else c.quantity
        rows.append((quantity, c.recorded, c.recomputed, c.tolerance, c.agrees, c.method or ""))
    if omitted := ordered[MAX_TABLE_ROWS:]:
        rows.append((f"{len(omitted)} more", "", "", "", all(c.agrees for c in omitted), ""))
    return Table(name, columns, [row[: len(columns)] for row in rows])


def verify(
    source: SpecSource, /, *, workers: int | None = None, executor: Executor | None = None
) -> Verification:
    """Recompute the results that a spec or a file records, published or typed in by its author.

    Args:
        source: A spec, or a path or dict in any format that `load` reads.
        workers: The most threads to use; by default one for each core.
        executor: Run toys on this executor, such as Dask's.
    """
    spec = resolve_spec(source)
    resources = {"workers": workers, "executor": executor}
    resources = {key: value for key, value in resources.items() if value is not None}
    problems = list(_check_integrity(spec))
    warnings: list[str] = []
    comparisons: list[Comparison] = []
    names = [name for name in spec.results if name in spec.analyses]
    likelihood = compile(spec) if names else None
    for name in names:
        try:
            outcome = _verify_record(likelihood, spec, name, resources)
        except SpecmodelError as error:
            problems.append(f"result {name!r} cannot be recomputed: {error}")
            continue
        comparisons += outcome.comparisons
        problems += [str(c) for c in outcome.comparisons if not c.agrees]
        problems += [f"result {name!r}: {problem}" for problem in outcome.problems]
        warnings += [f"result {name!r}: {warning}" for warning in outcome.warnings]
    warnings += [f"{c} Check the quoted tolerance." for c in comparisons if c.is_loose_quote]
    if not comparisons and not problems:
        problems.append(
            "nothing is recorded. Record results with `specmodel publish`, or type a paper's "
            "numbers under results/NAME/quoted."
        )
    return Verification(
        verified=not problems,
        problems=tuple(problems),
        comparisons=tuple(comparisons),
        warnings=tuple(warnings),
        provenance=create_provenance("verify", lambda: digest(spec)),
    )


def _check_integrity(spec: Spec) -> Iterator[str]:
    """Yield the changes since publishing that the digest, names and checksums reveal."""
    published = {name: r.provenance for name, r in spec.results.items() if r.provenance}
    for recorded in sorted({origin.digest for origin in published.values()} - {digest(spec)}):
        yield (
            f"the model was altered after publishing: its digest is {digest(spec)}, and results "
            f"were recorded for {format_repr(recorded)}. `specmodel diff` shows how two files "
            "differ."
        )
    for name, record in spec.results.items():
        if name not in spec.analyses:
            yield f"result {name!r} belongs to no analysis.{suggest_name(name, spec.analyses)}"
        elif not record.provenance and (record.result or record.tolerances):
            yield (
                f"result {name!r} has no provenance. Type a paper's numbers as "
                '"quoted": {"z": {"value": 4.13, "tolerance": 0.005}}.'
            )
        elif record.provenance and record.provenance.checksum != compute_checksum(
            record, spec.analyses[name], published
        ):
            yield (
                f"result {name!r} does not match its checksum: it, its analysis or the list of "
                "results was altered after publishing."
            )
    for name in sorted(spec.analyses.keys() - published.keys()) if published else ():
        yield f"analysis {name!r} has no published result. Publish the spec again."


def _verify_record(
    likelihood: Any, spec: Spec, name: str, resources: Mapping[str, Any]
) -> RecordVerification:
    """Recompute one analysis. Only its declaration and the recorded version choose the options."""
    entry, record = spec.analyses[name], spec.results[name]
    origin = record.provenance
    release = find_released_analysis(origin.version, entry.type) if origin else None
    effective = apply_released_defaults(entry, release)
    result = _recompute_result(likelihood, name, effective, resources)
    outcome = compare_record(name, entry, record, result)
    if not outcome.is_verified and release and (entry.options.get("mask") or entry.type == "gof"):
        with use_legacy_masking(), use_legacy_statistic():
            result = _recompute_result(likelihood, name, effective, {"workers": 1})
        if (legacy := compare_record(name, entry, record, result)).is_verified:
            return legacy
    if outcome.is_verified or origin is None or origin.seed is None:
        return outcome
    recorded_numpy = origin.libraries.get("numpy")
    if recorded_numpy != version("numpy") and _has_binomial_terms(likelihood):
        # The setting is local to this thread, so the toys must be drawn here.
        with use_legacy_binomial():
            result = _recompute_result(likelihood, name, effective, {"workers": 1})
        if (legacy := compare_record(name, entry, record, result)).is_verified:
            return legacy
    return outcome


def _has_binomial_terms(likelihood: Any) -> bool:
    return bool((likelihood.structure.kinds == Term.SUCCESSES).any())


def _recompute_result(
    likelihood: Any, name: str, entry: AnalysisEntry, resources: Mapping[str, Any]
) -> Result:
    return find_analysis(entry.type)(likelihood, **apply_overrides({name: entry}, resources)[name])


def compare_record(
    name: str, entry: AnalysisEntry, record: Record, result: Result
) -> RecordVerification:
    """Check everything in `record` except its checksum and digest against the recomputed result."""
    if (origin := record.provenance) is None:
        return _verify_quotes(name, entry, record, result.to_dict())
    release = find_released_analysis(origin.version, entry.type)
    outcome = _compare_published_record(name, entry, record, result, release)
    if not outcome.is_verified and release and release.development_build:
        earlier = _compare_published_record(name, entry, record, result, release.development_build)
        return earlier if earlier.is_verified else outcome
    return outcome


def _verify_quotes(
    name: str, entry: AnalysisEntry, record: Record, data: Mapping[str, Any]
) -> RecordVerification:
    comparisons = compare_quotes(name, entry, record, data)
    warnings = [
        f"the quoted {c.quantity} matches the method {c.method!r}, and not the default, which is "
        f'{data["method"]!r} here. Declare "method": "{c.method}" in the analysis.'
        for c in comparisons
        if c.agrees and c.method != data.get("method") and not c.quantity.startswith("asymptotic/")
    ]
    return RecordVerification(comparisons, warnings=warnings)


def _compare_published_record(
    name: str,
    entry: AnalysisEntry,
    record: Record,
    result: Result,
    release: ReleasedAnalysis | None,
) -> RecordVerification:
    data, origin = result.to_dict(), record.provenance
    assert origin is not None
    outcome = _verify_quotes(name, entry, record, data)
    outcome.problems += check_options(origin, entry, release)
    quantities = pair_quantities(result, record.result, release.keys if release else None)
    is_reproduced = is_run_reproduced(quantities)
    comparisons = [compare_quantity(name, q, is_reproduced=is_reproduced) for q in quantities]
    outcome.comparisons += comparisons
    if all(comparison.agrees for comparison in comparisons):
        outcome.problems += check_tolerances(record, data, quantities, release)
    elif release is None and origin.version != __version__:
        outcome.warnings.append(
            f"version {format_repr(origin.version)} is unknown to specmodel {__version__}, so the "
            "record is checked against this version's keys and defaults. If that version is "
            "newer, upgrade."
        )
    flipped = [
        c
        for c in comparisons
        if c.agrees and isinstance(c.recorded, bool) and c.recorded != c.recomputed
    ]
    outcome.warnings += [
        f"{c.quantity} is recorded as {c.recorded}, and is {c.recomputed} in this run."
        for c in flipped
    ]
    is_sampled = any(quantity.has_sampling_error for quantity in quantities)
    has_difference = any(map(_differs_visibly, comparisons))
    if is_sampled and not is_reproduced and outcome.is_verified and has_difference:
        outcome.warnings.append(
            "the recorded seed does not reproduce its numbers, which agree only within the "
            "sampling tolerances. Another machine or version can cause that, and so can an edit; "
            "compare them with the recomputed ones."
        )
    _check_warnings(outcome, record, data, release, is_reproduced or not (is_sampled or flipped))
    return outcome


def _differs_visibly(comparison: Comparison) -> bool:
    recorded, recomputed = comparison.recorded, comparison.recomputed
    if comparison.quoted or not (isinstance(recorded, float) and isinstance(recomputed, float)):
        return False
    return abs(recorded - recomputed) > VISIBLE_TOLERANCE_FRACTION * comparison.tolerance


def _check_warnings(
    outcome: RecordVerification,
    record: Record,
    data: Mapping[str, Any],
    release: ReleasedAnalysis | None,
    is_same_run: bool,
) -> None:
    """Differing warnings are problems unless another run or release may explain them."""
    recorded = record.result.get("warnings")
    if not isinstance(recorded, list) or not all(isinstance(text, str) for text in recorded):
        outcome.problems.append("its 'warnings' must be a list of strings.")
        return
    is_identical = all(
        round_numbers(data.get(key), RECORDED_DIGITS) == value
        for key, value in record.result.items()
        if key != "warnings"
    )
    messages = outcome.problems if is_same_run and release is None else outcome.warnings
    messages += compare_warnings(recorded, data["warnings"], ignore_numbers=not is_identical)
