"""HS3 distributions that describe no channel: constraints and auxiliary measurements."""

import math
from typing import Any

from specmodel._utils.findings import format_repr
from specmodel.formats.export import make_unique_name
from specmodel.formats.hs3.entry import JsonNode
from specmodel.formats.hs3.spec_builder import Expression, Hs3SpecBuilder


def read_constraint(model: Hs3SpecBuilder, term: JsonNode) -> None:
    """Convert the constraint `term`, once, even if several channels refer to it."""
    if term.name in model.constraints_read or term.type == "uniform_dist":
        return
    model.constraints_read.add(term.name)
    kind = term.type
    if kind in ("gaussian_dist", "normal_dist"):
        _read_normal(model, term)
    elif kind == "poisson_dist":
        _read_poisson(
            model, term, round_count(term, _require_constant(model, term["x"])), term["mean"], 1.0
        )
    elif (
        kind == "gamma_dist"
        and model.evaluate_constant(term["mu"]) == 0
        and _require_constant(model, term["beta"])
    ):
        _read_poisson(
            model,
            term,
            _require_constant(model, term["gamma"]) - 1,
            term["x"],
            1 / _require_constant(model, term["beta"]),
        )
    elif kind == "barlow_beeston_lite_poisson_constraint_dist":
        factors = list(term["x"])
        for factor, event_count in zip(
            factors, term["expected"].read_numbers(len(factors)), strict=True
        ):
            _read_poisson(model, term, event_count, factor, event_count)
    elif kind == "lognormal_dist":
        _read_log_normal(model, term)
    elif kind == "multivariate_normal_dist":
        observed_entries, means = list(term["x"]), list(term["mean"])
        if any(model.evaluate_constant(reference) is None for reference in observed_entries):
            observed_entries, means = means, observed_entries
        observed_values = [_require_constant(model, reference) for reference in observed_entries]
        covariance = [
            [_require_constant(model, reference) for reference in row]
            for row in term["covariances"]
        ]
        fields = {"observed": observed_values, "mean": list(map(model.resolve_reference, means))}
        _add_auxiliary(
            model, term, {"type": "multivariate_normal", **fields, "covariance": covariance}
        )
    else:
        term.raise_unsupported(f"a constraint of type {format_repr(kind)}")


def round_count(poisson: JsonNode, observed: float) -> float:
    """RooPoisson rounds its count down if the distribution has `"integer": true`."""
    return math.floor(observed) if poisson["integer"].is_true else observed


def set_constraint(model: Hs3SpecBuilder, name: str, constraint: dict[str, Any]) -> bool:
    """Set the constraint of parameter `name` unless it has one; return whether it was set."""
    entry = model.data["parameters"].setdefault(name, {})
    return entry.setdefault("constraint", constraint) is constraint


def _require_constant(model: Hs3SpecBuilder, reference: JsonNode) -> float:
    if (value := model.evaluate_constant(reference)) is None:
        reference.raise_unsupported(
            f"a constraint in which {format_repr(reference.value)} is not constant"
        )
    return value


def _read_normal(model: Hs3SpecBuilder, term: JsonNode) -> None:
    """Add a Gaussian `term` as a parameter constraint or else an auxiliary measurement."""
    observed_entry, mean = term["x"], term["mean"]
    for side in (observed_entry, mean):
        # Older files rely on RooFit to create these global observables.
        if str(side.value).startswith("nom_") and side.text not in model.settings:
            model.settings[side.text] = {"value": 0.0, "fixed": True}
    # The Gaussian is symmetric, and ROOT often puts the parameter first.
    name = str(observed_entry.value)
    is_parameter = name in model.aliases or name in model.data["parameters"]
    if model.evaluate_constant(observed_entry) is None or (
        is_parameter and model.evaluate_constant(mean) is not None
    ):
        observed_entry, mean = mean, observed_entry
    observed, sigma = (
        model.evaluate_constant(observed_entry),
        model.evaluate_constant(term["sigma"]),
    )
    parameter_constraint = {"type": "normal", "observed": observed, "sigma": sigma}
    scaled_parameter = None if None in (observed, sigma) else model.match_scaled_parameter(mean)
    if (
        scaled_parameter
        and scaled_parameter[0] == 1
        and set_constraint(model, scaled_parameter[1], parameter_constraint)
    ):
        return
    formula = model.resolve_reference(mean)
    if observed is None:
        model.two_sided_constraints.append(term)
        observed, formula = 0.0, f"{formula} - {model.resolve_reference(observed_entry)}"
    width = model.resolve_reference(term["sigma"]) if sigma is None else sigma
    _add_auxiliary(
        model, term, {"type": "normal", "observed": observed, "mean": formula, "sigma": width}
    )


def _read_poisson(
    model: Hs3SpecBuilder, term: JsonNode, observed: float, mean: JsonNode, scale: float
) -> None:
    """Add a Poisson term with expectation `scale * mean`, as a constraint if possible."""
    coefficient, name = model.match_scaled_parameter(mean) or (0.0, "")
    parameter_constraint = {"type": "poisson", "observed": observed, "scale": scale * coefficient}
    if coefficient > 0 and set_constraint(model, name, parameter_constraint):
        return
    formula = model.resolve_reference(mean)
    scaled_mean = formula if scale == 1 else f"{scale!r} * {formula}"
    _add_auxiliary(model, term, {"type": "poisson", "observed": observed, "mean": scaled_mean})


def _read_log_normal(model: Hs3SpecBuilder, term: JsonNode) -> None:
    sigma: Expression | None = model.evaluate_constant(term["sigma"])
    median: Expression
    if (observed := model.evaluate_constant(term["x"])) is not None:
        median = f"exp({model.resolve_reference(term['mu'])})"
    else:
        # As a function of x, the density has its peak below the median.
        peak = _require_constant(model, term["mu"]) - _require_constant(model, term["sigma"]) ** 2
        observed, median = math.exp(min(peak, 700)), model.resolve_reference(term["x"])
    sigma = model.resolve_reference(term["sigma"]) if sigma is None else abs(float(sigma))
    _add_auxiliary(
        model, term, {"type": "lognormal", "observed": observed, "median": median, "sigma": sigma}
    )


def _add_auxiliary(model: Hs3SpecBuilder, term: JsonNode, measurement: dict[str, Any]) -> None:
    name = make_unique_name(term.name, model.data["auxiliary"])
    model.data["auxiliary"][name], model.source_paths["auxiliary", name] = measurement, term.path
