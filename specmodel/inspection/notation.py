"""Writes a spec's likelihood as a formula, in plain text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from specmodel.spec.auxiliary import Auxiliary, ScaledPoissonMeasurement
from specmodel.spec.base import as_tuple
from specmodel.spec.channels import Channel, Sample
from specmodel.spec.model import Spec
from specmodel.spec.modifiers.base import InterpolationScheme
from specmodel.spec.parameters import Constraint, NormalConstraint, Parameter

MAX_INLINE_LENGTH = 60
_LEGEND = {
    "rate(": "rate(a, ...): for each a, a factor that is 1 at a = 0, hi at +1 and lo at -1",
    "shift(": "shift(a, ...): for each a, a shift of the yields to hi at a = +1 and to lo at -1",
}


def format_likelihood(spec: Spec, parameters: Mapping[str, Parameter]) -> list[str]:
    """Return the product of terms, then symbol definitions. `parameters` includes per-bin ones."""
    factors: list[str] = []
    definitions: list[str] = []
    for name, channel in spec.channels.items():
        factor, channel_definitions = _format_channel_term(name, channel)
        factors.append(factor)
        definitions += channel_definitions
    factors += map(_format_auxiliary_term, spec.auxiliary.values())
    factors += _format_constraint_terms(parameters)
    definitions += [
        f"{name} = {_format_value(formula)}" for name, formula in spec.definitions.items()
    ]
    full_text = "".join(factors + definitions)
    definitions += [text for symbol, text in _LEGEND.items() if symbol in full_text]
    product = [f"{'  *' if i else 'L ='} {factor}" for i, factor in enumerate(factors)]
    return product + ["", "where"] * bool(definitions) + [f"  {line}" for line in definitions]


def format_constraint_term(constraint: Constraint, name: str) -> str:
    observed = _format_value(constraint.observed)
    if isinstance(constraint, NormalConstraint):
        return f"Normal({observed} | {name}, {_format_value(constraint.sigma)})"
    return f"Poisson({observed} | {_format_value(constraint.scale)} * {name})"


def format_truncated_list(names: Sequence[str], max_count: int = 3) -> str:
    return ", ".join(names[:max_count]) + f" and {len(names) - max_count} more" * (
        len(names) > max_count
    )


def _format_channel_term(name: str, channel: Channel) -> tuple[str, list[str]]:
    terms = [_format_sample_term(*entry, channel) for entry in channel.samples.items()]
    if channel.is_unbinned:
        mean = f"mean[{name}]({', '.join(channel.observables)})"
        ranges = (f"{x.min:g} < {key} < {x.max:g}" for key, x in channel.observables.items())
        note = f"  with each density normalised over {', '.join(ranges)}"
        return f"exp(-integral {mean}) * prod(events) {mean}", [*_format_sum(mean, terms), note]
    is_single_bin = channel.bin_count == 1
    index = name if is_single_bin else f"{name}, i"
    show_count = is_single_bin and isinstance(channel.observed, float | tuple) and not channel.blind
    observed = _format_value(channel.observed) if show_count else f"n[{index}]"
    mean, definition_lines = " + ".join(terms), []
    if len(mean) > MAX_INLINE_LENGTH:
        mean = f"mean[{index}]"
        definition_lines = _format_sum(mean, terms)
    return f"prod(i < {channel.bin_count}) " * (
        not is_single_bin
    ) + f"Poisson({observed} | {mean})", definition_lines


def _format_sum(name: str, terms: Sequence[str]) -> list[str]:
    return [f"{name} =", *(f"  {'+' if i else ' '} {term}" for i, term in enumerate(terms))]


def _format_sample_term(name: str, sample: Sample, channel: Channel) -> str:
    term = str(_SampleTerm(name, sample))
    if sample.density is None:
        return term
    density = _format_density(sample.density)
    return f"{term} * {density}" if channel.is_unbinned else f"{term} * integral(bin i) {density}"


def _format_density(density: Any) -> str:
    arguments = [_format_density(component) for component in getattr(density, "densities", ())]
    arguments += [
        _format_value(getattr(density, key))
        for key in density.FORMULAS
        if getattr(density, key) is not None
    ]
    observable = getattr(density, "observable", None)
    argument_text = " | ".join(filter(None, (observable, ", ".join(arguments))))
    return f"{_format_type_name(density)}({argument_text})"


def _format_type_name(part: Any) -> str:
    return part.type.title().replace("_", "")


class _SampleTerm:
    """Collects the effects that a sample's modifiers state, as the compiler does."""

    def __init__(self, name: str, sample: Sample) -> None:
        yields: tuple[Any, ...] = as_tuple(sample.yields)
        is_uniform = len(yields) == 1 or (len(set(yields)) == 1 and isinstance(yields[0], str))
        self._nominal = _format_factor(yields[0]) if is_uniform else f"{name}[i]"
        self._floor = sample.floor
        self._factors: list[str] = []
        self._rates: list[str] = []
        self._shifts: list[str] = []
        for self._key, modifier in sample.modifiers.items():
            modifier.apply(self._key, self)

    def scale(self, factor: str | float) -> None:
        self._factors.append(_format_factor(factor))

    def scale_bins(self, factors: Sequence[str | float]) -> None:
        self._factors.append(f"{self._key}[i]")

    def scale_by_bin_parameters(self, name: str) -> None:
        self._factors.append(f"{name}[i]")

    def vary_rate(
        self, parameter: str, hi: float, lo: float, curve: InterpolationScheme | None
    ) -> None:
        self._rates.append(parameter)

    def vary_shape(
        self, parameter: str, hi: Sequence[float], lo: Sequence[float], curve: InterpolationScheme
    ) -> None:
        self._shifts.append(parameter)

    def vary_bins(
        self, parameter: str, hi: Sequence[float], lo: Sequence[float], curve: InterpolationScheme
    ) -> None:
        self._rates.append(parameter)

    def keep_total(self) -> None:
        self._factors.append("renormalisation")

    def scale_by_errors(self, errors: Mapping[str, Sequence[float]]) -> None:
        self._factors.append("error[i]")

    def __str__(self) -> str:
        base = self._nominal + f" + shift({_format_arguments(self._shifts)})" * bool(self._shifts)
        if self._floor is not None:
            base = f"max({_format_value(self._floor)}, {base})"
        elif self._shifts:
            base = f"({base})"
        rates = [f"rate({_format_arguments(self._rates)})"] * bool(self._rates)
        return " * ".join([*self._factors, *rates, base])


def _format_arguments(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{len(names)} parameters"


def _format_auxiliary_term(measurement: Auxiliary) -> str:
    if isinstance(measurement, ScaledPoissonMeasurement):
        scale, mean = measurement.scale, _format_factor(measurement.mean)
        observed = _format_value(scale * measurement.observed)
        return f"Poisson({observed} | {_format_value(scale)} * {mean})"
    arguments = [
        value for key, value in measurement if key not in ("type", "observed", "description")
    ]
    argument_text = ", ".join(map(_format_value, arguments))
    return (
        f"{_format_type_name(measurement)}({_format_value(measurement.observed)} | {argument_text})"
    )


def _format_constraint_terms(parameters: Mapping[str, Parameter]) -> Iterator[str]:
    """Yield the constraint terms, with terms of the same form merged into one product."""
    names_by_term = defaultdict(list)
    for name, parameter in parameters.items():
        if (constraint := parameter.measurement) is None:
            continue
        if not re.search(r"\[\d+\]$", name):
            names_by_term[format_constraint_term(constraint, "a")].append(name)
        elif isinstance(constraint, NormalConstraint):
            names_by_term["Normal(m[a] | a, sigma[a])"].append(name)
        else:
            names_by_term["Poisson(m[a] | k[a] * a)"].append(name)
    for term, names in names_by_term.items():
        if len(names) == 1 and (constraint := parameters[names[0]].measurement):
            yield format_constraint_term(constraint, names[0])
        else:
            yield f"prod(a in {format_truncated_list(names)}) {term}"


def _format_value(value: Any) -> str:
    if not isinstance(value, tuple):
        return " ".join(value.split()) if isinstance(value, str) else f"{value:.6g}"
    return (
        _format_value(value[0])
        if len(value) == 1
        else f"[{format_truncated_list(list(map(_format_value, value)), 4)}]"
    )


def _format_factor(value: str | float) -> str:
    """Format `value` as a factor, in parentheses if it is a sum or a difference."""
    text = _format_value(value)
    return f"({text})" if isinstance(value, str) and re.search(r"[-+](?![^`]*`$)", text) else text
