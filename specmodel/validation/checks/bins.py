"""Checks of binned channels: lengths, edges and sets of per-bin parameters."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sized
from itertools import pairwise

from specmodel._utils.findings import (
    Finding,
    JsonPath,
    create_finding,
    describe_path,
    format_count,
    format_number,
    format_repr,
    group_findings,
    suggest_remedy,
)
from specmodel.spec.base import as_tuple
from specmodel.spec.events import Events
from specmodel.spec.modifiers.per_bin import BinErrors
from specmodel.validation.checks.validation_context import BinSetUse, SampleSite, ValidationContext


def check_lengths(context: ValidationContext) -> Iterator[Finding]:
    for name, channel in context.channels.items():
        bin_count, path = context.bin_counts[name], ("channels", name)
        if not (channel.is_unbinned or isinstance(channel.observed, Events | None)):
            yield from _check_length((*path, "observed"), as_tuple(channel.observed), bin_count)
        if channel.labels is not None:
            yield from _check_length((*path, "labels"), channel.labels, bin_count)
        if channel.edges is not None:
            yield from _check_edges((*path, "edges"), channel.edges, bin_count)
        for site in context.sites[name]:
            yield from _check_sample(site, bin_count)
            yield from _check_quadrature_errors(site, channel.samples, bin_count)


def _check_quadrature_errors(
    site: SampleSite, samples: Collection[str], bin_count: int
) -> Iterator[Finding]:
    for key, errors in site.effects.errors:
        for name, values in errors.items():
            path = (*site.path, "modifiers", key, "errors", name)
            yield from _check_length(path, values, bin_count)
            if name not in samples:
                message = (
                    f"the channel has no sample {format_repr(name)}.{suggest_remedy(name, samples)}"
                )
                yield create_finding("undeclared-name", path, message)


def _check_length(path: JsonPath, values: Sized, bin_count: int) -> Iterator[Finding]:
    if len(values) != bin_count:
        actual = f"{path[-1]!r} has {format_count(len(values), 'value')}"
        message = (
            f"{actual}, but the channel has {format_count(bin_count, 'bin')}; "
            "give one for each bin."
        )
        yield create_finding("wrong-length", path, message)


def _check_edges(path: JsonPath, edges: tuple[float, ...], bin_count: int) -> Iterator[Finding]:
    if len(edges) != bin_count + 1:
        message = (
            f"'edges' has {format_count(len(edges), 'value')}; "
            f"give {bin_count + 1}, one more than bins."
        )
        yield create_finding("wrong-length", path, message)
    for index, (left, right) in enumerate(pairwise(edges), 1):
        if right <= left:
            message = (
                f"the edge {format_number(right)} follows {format_number(left)}; "
                "edges must increase."
            )
            yield create_finding("out-of-range", (*path, index), message)


def _check_sample(site: SampleSite, bin_count: int) -> Iterator[Finding]:
    effects, modifiers = site.effects, site.sample.modifiers
    if site.sample.density is None:
        yield from _check_length((*site.path, "yields"), effects.yields, bin_count)
    lists: list[tuple[str, str, Sized]] = [
        (k, "formula", factors) for k, factors in effects.bin_factors
    ]
    error_modifiers = {
        k: m for k, _ in effects.bin_sets if isinstance(m := modifiers[k], BinErrors)
    }
    lists += [
        (key, "errors", as_tuple(modifier.errors)) for key, modifier in error_modifiers.items()
    ]
    if effects.variation_lengths - {bin_count}:
        varied = effects.shapes + effects.bin_rates
        lists += [(v.key, side, getattr(v, side)) for v in varied for side in ("hi", "lo")]
    for key, field, values in lists:
        yield from _check_length((*site.path, "modifiers", key, field), values, bin_count)
    if effects.has_formula_yields:
        paths: list[JsonPath] = [("modifiers", key) for key in error_modifiers]
        paths += [("modifiers", shape.key) for shape in effects.shapes]
        paths += [("modifiers", key) for key in effects.keep_total_keys]
        for path in paths + [("floor",)] * (site.sample.floor is not None):
            kind = modifiers[str(path[1])].type if path[1:] else "floor"
            yield create_finding(
                "needs-numbers",
                site.path + path,
                f"a {kind} is in numbers of events, so 'yields' must be numbers too; "
                "move the formulas to a modifier of type 'formula'.",
            )


def check_per_bin_sets(context: ValidationContext) -> Iterator[Finding]:
    for name, (first, *others) in context.bin_set_uses.items():
        in_channel, previous = {first.site.channel: first}, first
        for use in others:
            channel_first = in_channel.setdefault(use.site.channel, use)
            if problem := _find_conflict(context, use, first, channel_first, previous):
                code, reason = problem
                yield create_finding(code, use.path, f"{format_repr(name)} {reason}")
            previous = use


def _find_conflict(
    context: ValidationContext,
    use: BinSetUse,
    first: BinSetUse,
    channel_first: BinSetUse,
    previous: BinSetUse,
) -> tuple[str, str] | None:
    """Return the code and message for `use` if it conflicts with earlier uses of its set."""
    kind, location = use.modifier.type, f"in {describe_path(first.site.path)}"
    if kind != first.modifier.type:
        return "name-clash", f"is a {kind} here but a {first.modifier.type} {location}; rename one."
    if use.site is previous.site:
        return "duplicate-name", "acts on this sample twice; remove one of the modifiers."
    if kind == "shapesys":
        remedy = "rename one, or use a staterror to share factors between samples"
        return (
            "duplicate-name",
            f"is also {location}, and a shapesys belongs to one sample; {remedy}.",
        )
    if kind == "shapefactor":
        bin_count, first_count = (
            context.bin_counts[use.site.channel],
            context.bin_counts[first.site.channel],
        )
        if bin_count != first_count:
            sizes = f"acts on {format_count(bin_count, 'bin')} here but on {first_count} {location}"
            return "wrong-length", f"{sizes}; a shapefactor is shared bin by bin, so rename one."
    elif use.modifier.constraint != channel_first.modifier.constraint:
        other = f"{channel_first.modifier.constraint} in {describe_path(channel_first.site.path)}"
        return "name-clash", f"is {use.modifier.constraint} here but {other}; choose one."
    return None


def check_ignored_uncertainties(context: ValidationContext) -> Iterator[Finding]:
    """Warn about per-bin uncertainties that have no effect, because the yield is not positive."""
    return group_findings(_iter_ignored_uncertainties(context), max_separate=0)


def _iter_ignored_uncertainties(context: ValidationContext) -> Iterator[tuple[str, Finding]]:
    for name, uses in context.bin_set_uses.items() if context.components else ():
        by_channel = defaultdict(list)
        for use in uses:
            if hasattr(use.modifier, "errors") and use.path[:2] not in context.invalid_parts:
                by_channel[use.site.channel].append(use)
        for channel_uses in by_channel.values():
            totals = map(sum, zip(*(use.site.effects.yields for use in channel_uses), strict=True))
            for index, total in enumerate(totals):
                for use in channel_uses if total <= 0 else ():
                    if error := as_tuple(use.modifier.errors)[index]:
                        message = (
                            f"the uncertainty {format_number(error)} in bin {index} has no "
                            f"effect: the yield that it scales is {total:g}; use a histosys for "
                            "an additive uncertainty."
                        )
                        path = (*use.path, "errors", index)
                        yield name, create_finding("ignored-uncertainty", path, message, "caution")
