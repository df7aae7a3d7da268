"""Runs the registered checks. Each is a function from a `ValidationContext` to findings."""

import dataclasses
from collections.abc import Callable, Iterable, Set
from itertools import chain

from specmodel._utils.findings import MAX_FINDINGS, Finding, JsonPath, format_pointer
from specmodel.errors import Problem, SpecError
from specmodel.spec.base import memoize_on_node
from specmodel.spec.blinding import replace_blind_data
from specmodel.spec.model import Spec
from specmodel.spec.source import ImpossibleCount, SourceInfo
from specmodel.validation.checks import (
    auxiliary,
    bins,
    densities,
    expectation,
    hypotheses,
    names,
    parameters,
    typos,
)
from specmodel.validation.checks.validation_context import ValidationContext
lazy from specmodel.validation.checks import lint

Check = Callable[[ValidationContext], Iterable[Finding]]

CHECKS: tuple[Check, ...] = (
    bins.check_lengths,
    bins.check_per_bin_sets,
    densities.check_channels,
    names.check_name_clashes,
    names.check_references,
    names.check_definition_cycles,
    names.check_not_empty,
    parameters.check_ranges,
    parameters.check_priors,
    auxiliary.check_measurements,
    hypotheses.check_pois,
    hypotheses.check_hypotheses,
    typos.check_likely_typos,
)
#: These run after `CHECKS`, and only on the parts that `ValidationContext.is_evaluable` accepts.
NUMERICAL_CHECKS: tuple[Check, ...] = (
    expectation.check_bin_means,
    densities.check_density_values,
    auxiliary.check_arguments,
    bins.check_ignored_uncertainties,
)


def check_spec(
    spec: Spec,
    *extra_checks: Check,
    include_lint: bool = False,
    repaired_paths: Set[JsonPath] = frozenset(),
) -> list[Finding]:
    """Return errors and cautions and, if `include_lint` is set, lint findings.

    `repaired_paths` are the paths that error recovery changed. Their consequences are not reported.
    """
    context = ValidationContext(replace_blind_data(spec), repaired_paths)
    findings = _run_checks(CHECKS + extra_checks, context)
    context.mark_invalid(finding.path for finding in findings if finding.level == "error")
    findings += _run_checks(NUMERICAL_CHECKS, context)
    if include_lint:
        findings += _run_checks(lint.CHECKS, context)
    return findings


def _run_checks(checks: Iterable[Check], context: ValidationContext) -> list[Finding]:
    findings: list[Finding] = []
    deferrable_count = 0  # limited separately: they do not stop `load`, so must hide no error
    for finding in chain.from_iterable(run_check(context) for run_check in checks):
        if is_deferrable(finding):
            if deferrable_count == MAX_FINDINGS:
                continue
            deferrable_count += 1
        findings.append(finding)
        if len(findings) - deferrable_count == MAX_FINDINGS:
            break
    return findings


def is_deferrable(finding: Finding) -> bool:
    """Whether the finding is an error only for analyses that do not mask its channel."""
    return finding.code == "impossible-count"


def collect_impossible_counts(
    findings: Iterable[Finding], create_problem: Callable[[Finding], Problem]
) -> tuple[ImpossibleCount, ...]:
    """`findings` have their paths in the native spec: /channels/NAME/observed/INDEX."""
    return tuple(
        ImpossibleCount(finding.path[1], finding.path[3], create_problem(finding))  # type: ignore[index, arg-type]
        for finding in filter(is_deferrable, findings)
    )


def _create_problem(finding: Finding) -> Problem:
    return Problem(finding.code, finding.message, format_pointer(finding.path))  # type: ignore[arg-type]


@memoize_on_node
def _get_validated_marker(spec: Spec) -> set[bool]:
    """A mutable set cached on `spec`, which is non-empty once `spec` has passed the checks."""
    return set()


def mark_validated(spec: Spec, source: SourceInfo) -> None:
    """Record that this `spec` object has passed the checks, and attach its `source`."""
    spec._source = source
    _get_validated_marker(spec).add(True)


def require_valid(spec: Spec) -> None:
    """Raise SpecError if `spec` is invalid. A spec returned by `load` is not checked again."""
    if _get_validated_marker(spec):
        return
    findings = check_spec(spec)
    errors = [finding for finding in findings if finding.level == "error"]
    if not all(map(is_deferrable, errors)):
        raise SpecError(map(_create_problem, errors))
    cautions = (finding.message for finding in findings if finding.level == "caution")
    warnings = tuple(dict.fromkeys(chain(spec.source.warnings, cautions)))
    counts = collect_impossible_counts(errors, _create_problem)
    mark_validated(
        spec, dataclasses.replace(spec.source, warnings=warnings, impossible_counts=counts)
    )
