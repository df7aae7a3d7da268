"""Writes an unbinned channel as an extended mixture and its data."""

from typing import Any

from specmodel.expressions import parse_formula, quote
from specmodel.formats.export import UnsupportedFeatureError
from specmodel.formats.hs3.write_templates import format_factor
from specmodel.formats.hs3.writer import Hs3Writer
from specmodel.spec.base import as_tuple
from specmodel.spec.channels import Channel
from specmodel.spec.events import Events
from specmodel.validation.checks.effects_recorder import iter_formulas

#: A Crystal Ball tail that starts where the Gaussian core has underflowed to zero.
_ABSENT_TAIL = {"alpha": 1000.0, "n": 2.0}


def write_events(writer: Hs3Writer, name: str, label: str, channel: Channel) -> tuple[str, str]:
    """Write `channel`, and return the names of its distribution and its data."""
    if not channel.is_unbinned:
        raise UnsupportedFeatureError(
            "densities integrated over bins, since ROOT takes each bin's centre"
        )
    writer.observables = {
        observable: writer.allocate_name(observable) for observable in channel.observables
    }
    axes = [
        {"name": writer.observables[k], "min": v.min, "max": v.max}
        for k, v in channel.observables.items()
    ]
    writer.axes += axes
    summands, totals = [], []
    for key, sample in channel.samples.items():
        with writer.export.collect_errors_at("channels", name, "samples", key):
            factors = [
                sample.yields,
                *(format_factor(*named_modifier) for named_modifier in sample.modifiers.items()),
            ]
            total = " * ".join(f"({as_tuple(factor)[0]})" for factor in factors)
            totals.append(writer.write_value(total, f"{label}_{key}_yield"))
            summands.append(
                _write_padded_density(writer, key, sample.density, set(channel.observables))
            )
    writer.observables = {}
    fields = {"summands": summands, "coefficients": totals, "extended": True}
    distribution = writer.add_object("distributions", f"model_{label}", "mixture_dist", **fields)
    if channel.blind or not isinstance(channel.observed, Events):
        return distribution, ""
    columns = (
        (channel.observed.events or {})[observable].tolist() for observable in channel.observables
    )
    entries = list(map(list, zip(*columns, strict=True)))
    return distribution, writer.add_object(
        "data", f"obsData_{label}", "unbinned", axes=axes, entries=entries
    )


def _get_used_observables(writer: Hs3Writer, density: Any) -> set[str]:
    """Return the observables that `density` depends on."""
    used_names = {
        name for _, formula in iter_formulas(density, ()) for name in parse_formula(formula).names
    }
    for _, part in density.iter_components():
        if hasattr(part, "observable"):
            used_names.update(as_tuple(part.observable or next(iter(writer.observables))))
    return used_names & writer.observables.keys()


def _write_padded_density(
    writer: Hs3Writer, name: str, density: Any, required_observables: set[str]
) -> str:
    """Write `density`, uniform in any of `required_observables` that it does not use."""
    uniform_observables = [
        writer.observables[observable]
        for observable in sorted(
            required_observables - (_get_used_observables(writer, density) if density else set())
        )
    ]
    factors = [_write_density(writer, name, density)] if density else []
    factors += (
        [writer.add_object("distributions", f"{name}_flat", "uniform_dist", x=uniform_observables)]
        if uniform_observables
        else []
    )
    return (
        writer.add_object("distributions", name, "product_dist", factors=factors)
        if factors[1:]
        else factors[0]
    )


def _write_density(writer: Hs3Writer, name: str, density: Any) -> str:
    """Write `density`, and return the name of its distribution."""

    def add_distribution(kind: str, **fields: Any) -> str:
        return writer.add_object("distributions", name, kind, **fields)

    def write_value(formula: Any, role: str) -> Any:
        return writer.write_value(formula, f"{name}_{role}")

    kind = density.type
    if kind == "formula":
        return add_distribution(
            "generic_dist", expression=writer.format_expression(density.formula)
        )
    if any(
        writer.observables.keys() & parse_formula(formula).names
        for _, formula in density.iter_formulas()
    ):
        raise UnsupportedFeatureError(f"a {kind} density that is conditional on an observable")
    if kind == "product":
        component_names = [
            _write_density(writer, f"{name}_{index}", component)
            for index, component in enumerate(density.densities)
        ]
        return add_distribution("product_dist", factors=component_names)
    if kind == "sum":
        used_observables = _get_used_observables(writer, density)
        component_names = [
            _write_padded_density(writer, f"{name}_{i}", component, used_observables)
            for i, component in enumerate(density.densities)
        ]
        fractions = [write_value(component, "fraction") for component in density.fractions]
        return add_distribution(
            "mixture_dist", summands=component_names, coefficients=fractions, extended=False
        )
    observable_names = as_tuple(density.observable or next(iter(writer.observables)))
    x = writer.observables[observable_names[0]]
    if kind == "histogram" and not any(
        isinstance(component, str) for component in density.contents
    ):
        axes = [
            {"name": writer.observables[n], "edges": e}
            for n, e in zip(observable_names, density.axes, strict=True)
        ]
        return add_distribution("histogram_dist", data={"axes": axes, "contents": density.contents})
    if kind == "uniform":
        return add_distribution("uniform_dist", x=[x])
    if kind == "normal":
        return add_distribution(
            "gaussian_dist",
            x=x,
            mean=write_value(density.mean, "mean"),
            sigma=write_value(density.sigma, "sigma"),
        )
    if kind == "exponential":
        return add_distribution("exponential_dist", x=x, c=write_value(density.rate, "rate"))
    if kind == "bernstein":
        return add_distribution(
            "bernstein_poly_dist",
            x=x,
            coefficients=[write_value(c, "coefficient") for c in density.coefficients],
        )
    if kind == "breit_wigner":
        shape = (
            f"1 / (({quote(observable_names[0])} - ({density.mean}))**2 + ({density.width})**2 / 4)"
        )
        return add_distribution("generic_dist", expression=writer.format_expression(shape))
    if kind != "crystal_ball":
        raise UnsupportedFeatureError(f"this {kind} density")
    core = {"m": x, "m0": write_value(density.mean, "mean")}
    sigma = write_value(density.sigma, "sigma")
    # `alpha` alone means one tail to ROOT and two in the standard, so both are always written.
    tails = {}
    for side, letter in (("low", "L"), ("high", "R")):
        for key, default in _ABSENT_TAIL.items():
            tail_value = getattr(density, f"{key}_{side}")
            tails[f"{key}_{letter}"] = (
                default if tail_value is None else write_value(tail_value, key)
            )
    return add_distribution(
        "crystalball_doublesided_dist", **core, sigma_L=sigma, sigma_R=sigma, **tails
    )
