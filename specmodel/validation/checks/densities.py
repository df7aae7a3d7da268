"""Checks of channels with observables: their events, densities and modifiers."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

from specmodel._utils.findings import (
    Finding,
    JsonPath,
    create_finding,
    format_number,
    format_repr,
    suggest_remedy,
)
from specmodel.expressions import CONSTANTS, parse_formula
from specmodel.spec.base import as_tuple
from specmodel.spec.channels import Channel
from specmodel.spec.densities import FormulaDensity
from specmodel.spec.densities.base import MAX_INTEGRAL_AXES, BaseDensity, Curve
from specmodel.spec.densities.tables import MIN_RELATIVE_BANDWIDTH, HistogramDensity, KernelEstimate
from specmodel.spec.events import Events, Observable
from specmodel.validation.checks.auxiliary import create_undefined_finding
from specmodel.validation.checks.unused_events import find_unused_inline_data
from specmodel.validation.checks.validation_context import SampleSite, ValidationContext

MAX_OBSERVABLES = 64
TEST_POINT_COUNT = 64  # per density; the compiler checks the whole range

Observables = Mapping[str, Observable]


def check_channels(context: ValidationContext) -> Iterator[Finding]:
    yield from find_unused_inline_data(context.spec)
    for name, channel in context.channels.items():
        path = ("channels", name)
        if channel.observables:
            yield from _check_channel(context, path, channel)
            for site in context.sites[name]:
                yield from _check_sample(site, channel)
        elif not context.has_repairs:
            density_paths = [(*s.path, "density") for s in context.sites[name] if s.sample.density]
            for field_path in density_paths + [(*path, "observed")] * isinstance(
                channel.observed, Events
            ):
                message = "densities and events need the channel's 'observables', with ranges."
                yield create_finding("missing-key", field_path, message)


def _check_channel(
    context: ValidationContext, path: JsonPath, channel: Channel
) -> Iterator[Finding]:
    observables, observed, edges = channel.observables, channel.observed, channel.edges
    if len(observables) > (limit := MAX_OBSERVABLES if channel.is_unbinned else 1):
        remedy = "use fewer" if channel.is_unbinned else "drop 'edges' to keep it unbinned"
        message = f"it has {len(observables)} observables, and can have {limit}; {remedy}."
        yield create_finding("wrong-length", (*path, "observables"), message)
    for name, observable in observables.items():
        if name in context.parameters or name in context.spec.definitions or name in CONSTANTS:
            message = "a parameter, a definition or a constant has this name too; rename one."
            yield create_finding("name-clash", (*path, "observables", name), message)
        if edges is not None and edges[:1] + edges[-1:] != (observable.min, observable.max):
            span = f"{format_number(observable.min)} to {format_number(observable.max)}"
            message = f"'edges' must run over the range of {format_repr(name)}, from {span}."
            yield create_finding("out-of-range", (*path, "edges"), message)
    if isinstance(observed, Events) and not channel.blind:
        yield from _check_columns((*path, "observed"), observed, list(observables))
    elif channel.is_unbinned and observed is not None and not isinstance(observed, Events):
        example = '{"events": {"' + next(iter(observables)) + '": [...]}} or {"file": ...}'
        message = f"an unbinned channel takes events, as {example}; for counts, add 'edges'."
        yield create_finding("wrong-type", (*path, "observed"), message)


def _check_columns(path: JsonPath, events: Events, names: list[str]) -> Iterator[Finding]:
    if events.events is None:
        yield create_finding("missing-key", path, "its file has not been read; use specmodel.load.")
        return
    for name in names:
        if name not in events.events:
            remedy = suggest_remedy(name, events.events, "Add one.")
            yield create_finding(
                "missing-key", path, f"'events' has no list {format_repr(name)}.{remedy}"
            )


def _check_sample(site: SampleSite, channel: Channel) -> Iterator[Finding]:
    sample, effects, path = site.sample, site.effects, (*site.path, "density")
    if channel.is_unbinned:
        per_bin_effects: list[Any] = [*effects.bin_factors, *effects.bin_sets, *effects.errors]
        per_bin_effects += effects.shapes + effects.bin_rates
        for key in sorted({*(effect[0] for effect in per_bin_effects), *effects.keep_total_keys}):
            message = "it acts on bins; in an unbinned channel, vary a density's arguments."
            yield create_finding("wrong-type", (*site.path, "modifiers", key), message)
    if sample.density is None:
        if channel.is_unbinned:
            yield create_finding(
                "missing-key", path, "a sample of an unbinned channel needs a 'density'."
            )
        return
    if len(effects.yields) > 1:
        message = "with a density, 'yields' is one value: the total over the range."
        yield create_finding("wrong-length", (*site.path, "yields"), message)
    for keys, density in sample.density.iter_components():
        yield from _check_density(path + keys, density, channel.observables)


def _check_density(
    path: JsonPath, density: BaseDensity, observables: Observables
) -> Iterator[Finding]:
    used_names = parse_formula(density.formula).names if isinstance(density, FormulaDensity) else ()
    if len(observables.keys() & used_names) > MAX_INTEGRAL_AXES:
        message = f"a formula can use {MAX_INTEGRAL_AXES} observables; write it as a product."
        yield create_finding("too-large", path, message)
    if not isinstance(density, Curve | HistogramDensity | KernelEstimate):
        return
    names = as_tuple(density.observable or tuple(observables))
    expected_count = len(density.axes) if isinstance(density, HistogramDensity) else 1
    if unknown := [name for name in names if name not in observables]:
        message = (
            f"{format_repr(unknown[0])} is not an "
            f"observable.{suggest_remedy(unknown[0], observables)}"
        )
        yield create_finding("undeclared-name", (*path, "observable"), message)
    elif not len(set(names)) == len(names) == expected_count or (
        expected_count > 1 and not density.observable
    ):
        message = (
            f"name {expected_count} of {', '.join(map(format_repr, observables))} "
            "as its 'observable'."
        )
        yield create_finding("missing-key", (*path, "observable"), message)
    elif isinstance(density, KernelEstimate):
        yield from _check_kernel_estimate(path, density, names[0], observables[names[0]])
    elif isinstance(density, HistogramDensity):
        for keys, formula in density.iter_formulas():
            if isinstance(formula, str) and observables.keys() & parse_formula(formula).names:
                yield create_finding(
                    "wrong-type", path + keys, "'contents' cannot use an observable."
                )


def _check_kernel_estimate(
    path: JsonPath, kernel: KernelEstimate, name: str, observable: Observable
) -> Iterator[Finding]:
    required_columns = [name, *filter(None, [kernel.weight])]
    if problems := list(_check_columns((*path, "points"), kernel.points, required_columns)):
        yield from problems
        return
    is_in_range, columns = (
        kernel.points.compute_range_mask({name: observable}),
        kernel.points.events or {},
    )
    if not (is_in_range @ columns[kernel.weight] if kernel.weight else is_in_range.sum()) > 0:
        message = f"no points with a positive total weight lie in the range of {format_repr(name)}."
        yield create_finding("out-of-range", (*path, "points"), message)
    if (kernel.bandwidth or math.inf) < (
        minimum := MIN_RELATIVE_BANDWIDTH * (observable.max - observable.min)
    ):
        message = f"the bandwidth is too small for this range; make it at least {minimum:.3g}."
        yield create_finding("out-of-range", (*path, "bandwidth"), message)


def check_density_values(context: ValidationContext) -> Iterator[Finding]:
    """Check that each density is finite and non-negative at the start values."""
    for site in context.all_sites:
        if site.sample.density and context.is_evaluable("channels", site.channel):
            observables = context.channels[site.channel].observables
            for keys, formula in site.effects.formulas:
                if keys[0] != "density" and not math.isfinite(context.evaluate_at_start(formula)):
                    yield create_undefined_finding(site.path + keys, formula)
            for keys, density in site.sample.density.iter_components():
                if isinstance(density, FormulaDensity | Curve):
                    yield from _check_at_test_points(
                        (*site.path, "density", *keys), density, observables, context
                    )


def _check_at_test_points(
    path: JsonPath,
    density: FormulaDensity | Curve,
    observables: Observables,
    context: ValidationContext,
) -> Iterator[Finding]:
    values = ChainMap({}, context.start_values)
    names = {
        name for _, formula in density.iter_formulas() for name in parse_formula(formula).names
    }
    # A normalised curve with constant arguments is valid everywhere or nowhere.
    is_uniformly_valid = getattr(density, "PEAK", None) and names.isdisjoint(observables)
    for index in range(1 if is_uniformly_valid else TEST_POINT_COUNT):
        for axis, (name, observable) in enumerate(sorted(observables.items())):
            fraction = (0.001 + index * (2 + axis) ** (1 / math.e)) % 1  # quasi-random
            values[name] = observable.min + fraction * (observable.max - observable.min)
        if not 0 <= (value := _evaluate_density(density, observables, values)) < math.inf:
            if isinstance(density, FormulaDensity) and parse_formula(density.formula).has_overflow(
                values
            ):
                continue  # the compiler scales the formula, and checks the result
            point = ", ".join(f"{name} = {values[name]:.6g}" for name in sorted(observables))
            message = (
                f"at the start values the density is {'negative' if value < 0 else 'undefined'} "
                f"at {point}; "
            )
            if isinstance(density, FormulaDensity) or value < 0:
                yield create_finding("bad-density", path, message + "correct it, or those values.")
            else:
                yield create_finding(
                    "bad-density", path, message + "widths and tails must be positive."
                )
            return


def _evaluate_density(
    density: FormulaDensity | Curve, observables: Observables, values: Mapping[str, float]
) -> float:
    if isinstance(density, FormulaDensity):
        return parse_formula(density.formula).evaluate(values)
    name = density.observable or next(iter(observables))
    try:
        arguments = density.build_arguments(
            observables[name], lambda formula: parse_formula(formula).evaluate(values)
        )
        area = density.integral(arguments.low, arguments.high, arguments)
        return density.shape(values[name], arguments) / (1.0 if area is None else area)  # type: ignore[return-value]
    except ArithmeticError:
        return math.nan
