"""Finds bins whose mean is undefined, always negative, or always zero with a nonzero count."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import mul

from specmodel._utils.findings import Finding, create_finding, format_number
from specmodel.expressions.intervals import (
    UNBOUNDED,
    Interval,
    bound_product,
    bound_sum,
    bound_values,
)
from specmodel.spec.base import as_tuple
from specmodel.validation.checks.auxiliary import create_undefined_finding
from specmodel.validation.checks.bounds import FormulaBounds
from specmodel.validation.checks.effects_recorder import RecordedVariation
from specmodel.validation.checks.validation_context import SampleSite, ValidationContext


def check_bin_means(context: ValidationContext) -> Iterator[Finding]:
    bounds = FormulaBounds(context)
    for name, channel in context.channels.items():
        if channel.observables or not context.is_evaluable("channels", name):
            continue
        sites, path = context.sites[name], ("channels", name)
        observed = None if channel.observed is None else as_tuple(channel.observed)
        totals = list(
            map(sum, zip(*(_compute_start_yields(context, site) for site in sites), strict=True))
        )
        if not all(map(math.isfinite, totals)):
            yield from _iter_undefined_findings(context, name)
            continue
        # Interval bounds are only needed for the few bins whose start mean is not positive.
        suspect_bins = [
            index
            for index, total in enumerate(totals)
            if total < 0 or (total == 0 and observed and observed[index])
        ]
        yield_bounds = (
            [_bound_sample_yields(context, bounds, site, suspect_bins) for site in sites]
            if suspect_bins
            else []
        )
        for index, *sample_bounds in zip(suspect_bins, *yield_bounds, strict=True):
            max_mean = reduce(bound_sum, sample_bounds)[1]
            if max_mean < 0:
                message = (
                    f"the mean of bin {index} is negative for all allowed parameter values (at "
                    f"most {max_mean:.3g}); correct the yields, or merge the bin with a neighbour."
                )
                yield create_finding("negative-mean", path, message)
            elif max_mean == 0 and observed and observed[index] and not channel.blind:
                message = (
                    f"bin {index} has the count {format_number(observed[index])}, "
                    "but can only expect zero events; give a sample a yield there, "
                    "or merge the bin with a neighbour."
                )
                yield create_finding("impossible-count", (*path, "observed", index), message)


def _compute_start_yields(context: ValidationContext, site: SampleSite) -> list[float]:
    """A sample's yields at the start, without its variations."""
    effects = site.effects
    yields = list(map(context.evaluate_at_start, effects.yields))
    if (floor := site.sample.floor) is not None:
        yields = [max(value, floor) for value in yields]
    scale = math.prod(context.evaluate_at_start(factor) for _, factor in effects.factors)
    values = [scale * value for value in yields]
    for _, factors in effects.bin_factors:
        values = list(map(mul, values, map(context.evaluate_at_start, factors), strict=False))
    for names in _get_bin_parameter_names(context, site):
        values = list(map(mul, values, map(context.start_values.__getitem__, names), strict=False))
    return values


def _get_bin_parameter_names(context: ValidationContext, site: SampleSite) -> list[list[str]]:
    return [(context.components or {})[site.channel, name] for _, name in site.effects.bin_sets]


def _iter_undefined_findings(context: ValidationContext, channel: str) -> Iterator[Finding]:
    findings = [
        create_undefined_finding(site.path + path, formula)
        for site in context.sites[channel]
        for path, formula in site.effects.formulas
        if not math.isfinite(context.evaluate_at_start(formula))
    ]
    message = "the sum of the yields overflows; correct them."
    yield from findings or [create_finding("not-finite", ("channels", channel), message)]


def _bound_sample_yields(
    context: ValidationContext, bounds: FormulaBounds, site: SampleSite, bin_indices: list[int]
) -> Iterator[Interval]:
    """Yield bounds on the sample's yield in each of `bin_indices`, over all parameter ranges."""
    effects = site.effects
    factors = [bounds.bound_expression(factor) for _, factor in effects.factors]
    factors += [
        _bound_rate_factor(bounds.by_name[variation.parameter], variation)
        for variation in effects.rates
    ]
    if effects.errors:
        factors.append(UNBOUNDED)
    elif effects.bin_rates or effects.keep_total_keys:
        factors.append((0.0, math.inf))
    scale = reduce(bound_product, factors, (1.0, 1.0))
    for index in bin_indices:
        value = bounds.bound_expression(effects.yields[index])
        for _, parameter, hi, lo in effects.shapes:
            nominal = effects.yields[index]
            up, down = hi[index] - nominal, lo[index] - nominal
            value = bound_sum(value, _bound_shape_shift(bounds.by_name[parameter], up, down))
        if (floor := site.sample.floor) is not None:
            value = (max(value[0], floor), max(value[1], floor))
        bin_factor_bounds = [
            bounds.bound_expression(factors[index]) for _, factors in effects.bin_factors
        ]
        bin_factor_bounds += [
            bounds.by_name[names[index]] for names in _get_bin_parameter_names(context, site)
        ]
        yield reduce(bound_product, bin_factor_bounds, bound_product(scale, value))


def _bound_rate_factor(parameter_range: Interval, variation: RecordedVariation) -> Interval:
    """Bound a rate factor by its values at the range's ends, plus a margin for interpolation."""
    _, _, hi, lo = variation
    if parameter_range == (0, 0):
        return 1.0, 1.0
    margin = sum(k * math.log(k) ** 2 + abs(k - 1) for k in (hi, lo)) / 4
    try:
        endpoint_factors = [hi**end if end > 0 else lo**-end for end in parameter_range]
    except OverflowError:
        return UNBOUNDED
    return bound_values(*endpoint_factors, min(1, hi, lo) - margin, max(1, hi, lo) + margin)


def _bound_shape_shift(parameter_range: Interval, up: float, down: float) -> Interval:
    if parameter_range == (0, 0):
        return 0.0, 0.0
    # Each curve lies between a * (up - down) / 2 and that plus max(1, 2 |a|) * (up + down) / 2.
    max_even_factor = max(1.0, 2 * abs(parameter_range[0]), 2 * abs(parameter_range[1]))
    return bound_sum(
        bound_product(parameter_range, bound_values((up - down) / 2)),
        bound_product((0.0, max_even_factor), bound_values((up + down) / 2)),
    )
