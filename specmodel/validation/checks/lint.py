"""Lint checks: warnings about suspicious input that does not make a spec invalid."""

import math
from collections import defaultdict
from collections.abc import Iterator

from specmodel._utils.findings import (
    Finding,
    JsonPath,
    create_finding,
    format_number,
    group_findings,
)
from specmodel.expressions import parse_formula
from specmodel.spec.base import as_tuple
from specmodel.validation.checks import typos
from specmodel.validation.checks.effects_recorder import iter_formulas
from specmodel.validation.checks.validation_context import SampleSite, ValidationContext

#: A one-sigma variation whose rate factor is outside this range is reported as huge.
HUGE_VARIATION_LIMITS = (0.2, 2.0)
#: Smaller relative changes, such as rounding errors, count as neither up nor down.
NEGLIGIBLE_CHANGE = 1e-3

_LintFindings = Iterator[tuple[str, Finding]]


def _create_lint_finding(
    subject: str, code: str, path: JsonPath, message: str
) -> tuple[str, Finding]:
    return subject, create_finding(code, path, message, "advice")


def _group_by_code(findings: _LintFindings) -> Iterator[Finding]:
    by_code = defaultdict(list)
    for subject, finding in findings:
        by_code[finding.code].append((subject, finding))
    for group in by_code.values():
        yield from group_findings(group)


def lint_samples(context: ValidationContext) -> Iterator[Finding]:
    valid_sites = (site for site in context.all_sites if site.path not in context.invalid_parts)
    return _group_by_code(finding for site in valid_sites for finding in _lint_sample(site))


def _lint_sample(site: SampleSite) -> _LintFindings:
    effects, path = site.effects, (*site.path, "modifiers")
    for key, parameter, hi, lo in effects.rates:
        yield from _lint_variation((*path, key), parameter, hi, lo)
    if effects.has_formula_yields:
        return
    if (min_yield := min(effects.yields)) < 0:
        index = effects.yields.index(min_yield)
        message = (
            f"the yield in bin {index} is negative, "
            f"{format_number(min_yield)}; check that it is intended."
        )
        yield _create_lint_finding(
            str(site.path[-1]), "negative-yield", (*site.path, "yields", index), message
        )
    total = sum(effects.yields)
    for key, parameter, hi, lo in effects.shapes:
        if total > 0:
            yield from _lint_variation((*path, key), parameter, sum(hi) / total, sum(lo) / total)
        if hi == lo != effects.yields and _is_shape_only_change(hi, effects.yields):
            message = "both variations are the same; check that one is not a copy."
            yield _create_lint_finding(parameter, "one-sided-variation", (*path, key), message)


def _is_shape_only_change(varied: tuple[float, ...], nominal: tuple[float, ...]) -> bool:
    """Whether the shape changes but not the total, which `_lint_variation` checks."""
    has_same_total = math.isclose(sum(varied), sum(nominal), rel_tol=NEGLIGIBLE_CHANGE)
    pairs = zip(varied, nominal, strict=False)
    return has_same_total and not all(
        math.isclose(*pair, rel_tol=NEGLIGIBLE_CHANGE) for pair in pairs
    )


def _lint_variation(path: JsonPath, parameter: str, hi: float, lo: float) -> _LintFindings:
    min_factor, max_factor = (hi, lo) if hi < lo else (lo, hi)
    if min_factor > 1 + NEGLIGIBLE_CHANGE or max_factor < 1 - NEGLIGIBLE_CHANGE:
        message = (
            f"both variations {'raise' if hi > 1 else 'lower'} the rate, by factors of {hi:.4g} "
            f"and {lo:.4g}, which can give a fit two minima; check them, or symmetrise."
        )
        yield _create_lint_finding(parameter, "one-sided-variation", path, message)
    if min_factor < HUGE_VARIATION_LIMITS[0] or max_factor > HUGE_VARIATION_LIMITS[1]:
        message = f"one sigma scales the rate by {hi:.4g} and {lo:.4g}; check that it is intended."
        yield _create_lint_finding(parameter, "huge-variation", path, message)


def lint_usage(context: ValidationContext) -> Iterator[Finding]:
    """Report unused names. Skipped after error recovery, since a removed part may use them."""
    return _group_by_code(_iter_usage_findings(context) if not context.has_repairs else iter(()))


def _iter_usage_findings(context: ValidationContext) -> _LintFindings:
    spec = context.spec
    formula_names = _collect_used_names(
        context, [f for path, f in context.formulas if path[0] != "definitions"]
    )
    measured_names = _collect_used_names(context, [f for _, f in iter_formulas(spec.auxiliary, ())])
    variation_paths: dict[str, JsonPath] = {}
    effective_names: set[str] = set()
    for site in context.all_sites:
        effects = site.effects
        effective_names.update(variation.parameter for variation in effects.bin_rates)
        for variations, neutral in ((effects.rates, 1.0), (effects.shapes, effects.yields)):
            for key, parameter, hi, lo in variations:
                if parameter not in variation_paths:
                    variation_paths[parameter] = (*site.path, "modifiers", key)
                if hi != neutral or lo != neutral:
                    effective_names.add(parameter)
    for name in sorted(spec.definitions.keys() - formula_names):
        yield _create_lint_finding(
            name, "unused-parameter", ("definitions", name), "nothing uses it; remove it."
        )
    for name, entry in spec.parameters.items():
        path = ("parameters", name)
        is_exempt = entry.constraint or entry.fixed or name in measured_names or name in spec.poi
        if name.rpartition("[")[0] in context.bin_set_uses:
            continue
        if name in effective_names and not is_exempt:
            message = 'it controls a systematic but is free; add "constraint": "unit_normal".'
            yield _create_lint_finding(name, "unconstrained-systematic", path, message)
        elif name in effective_names or name in formula_names:
            continue
        elif name in variation_paths:
            message = "no variation of it differs from the nominal yields; correct or remove it."
            yield _create_lint_finding(name, "no-effect", variation_paths[name], message)
        elif spec.channels or spec.auxiliary or not entry.constraint:
            message = "no yield, modifier or auxiliary measurement uses it; use or remove it."
            yield _create_lint_finding(name, "unused-parameter", path, message)
    for name, uses in context.bin_set_uses.items():
        if not any(any(as_tuple(getattr(use.modifier, "errors", 1.0))) for use in uses):
            message = "all its errors are zero, so it has no effect; correct or remove it."
            yield _create_lint_finding(name, "no-effect", uses[0].path, message)


def _collect_used_names(context: ValidationContext, formulas: list[str]) -> set[str]:
    """The names in `formulas` and, transitively, in the definitions that they use."""
    used_names: set[str] = set()
    pending: list[str | float] = list(dict.fromkeys(formulas))
    while pending:
        for name in set(parse_formula(pending.pop()).names) - used_names:
            used_names.add(name)
            if name in context.spec.definitions:
                pending.append(context.spec.definitions[name])
    return used_names


def lint_poi_and_hypotheses(context: ValidationContext) -> Iterator[Finding]:
    spec = context.spec
    for name in spec.poi[:1]:
        if name in context.parameters and context.parameters[name].fixed:
            message = "the parameter of interest is fixed, so it cannot be tested; unset 'fixed'."
            yield create_finding("fixed-poi", ("parameters", name, "fixed"), message, "advice")
    if (
        total := sum(hypothesis.probability or 0 for hypothesis in spec.hypotheses.values())
    ) > 1 + 1e-6:
        message = f"the prior probabilities add up to {total:g}; only their ratios are used."
        yield create_finding("probabilities-exceed-one", ("hypotheses",), message, "advice")


CHECKS = (lint_samples, typos.lint_possible_typos, lint_poi_and_hypotheses, lint_usage)
