"""Converts the factors of an HS3 likelihood to channels and constraints."""

import bisect
import math
from typing import Any

from specmodel._utils.findings import format_repr
from specmodel.formats.export import make_unique_name
from specmodel.formats.hs3.constraints import read_constraint, round_count, set_constraint
from specmodel.formats.hs3.densities import DensityChannelReader, collect_variables
from specmodel.formats.hs3.entry import JsonNode
from specmodel.formats.hs3.global_observables import check_global_observables
from specmodel.formats.hs3.selection import LikelihoodSelection
from specmodel.formats.hs3.spec_builder import MAX_NESTING_DEPTH, Hs3SpecBuilder
from specmodel.formats.hs3.templates import TemplateChannelReader

_HISTFACTORY = "histfactory_dist"


def read_likelihood(model: Hs3SpecBuilder, selection: LikelihoodSelection) -> None:
    """Add the channels, constraints and parameters of interest of `selection` to `model`."""
    constraints, histfactory_pairs, other_pairs = list(selection.constraints), [], []
    for distribution, data in selection.pairs:
        factors = _flatten_factors(model, distribution, {})
        templates = [factor for factor in factors if factor.type == _HISTFACTORY]
        other_factors = [factor for factor in factors if factor.type != _HISTFACTORY]
        if templates[1:]:
            distribution.raise_unsupported("a product of several HistFactory distributions")
        if templates:
            histfactory_pairs.append((templates[0], data))
            constraints += other_factors
        else:
            other_pairs.append((distribution, other_factors, data))
    # Formulas may refer to per-bin parameters, so those are named first.
    channel_readers = [
        TemplateChannelReader(
            model, *_add_channel(model, template), _read_counts(model, template, data)
        )
        for template, data in histfactory_pairs
    ]
    for channel_reader in sorted(channel_readers, key=lambda reader: reader.name):
        channel_reader.declare_bin_parameters()
    for channel_reader in channel_readers:
        constraints += channel_reader.read()
    for distribution, factors, data in other_pairs:
        constraints += _read_pair(model, distribution, factors, data)
    for constraint in constraints:
        for factor in _flatten_factors(model, constraint, {}):
            read_constraint(model, factor)
    for name, implied in model.implied_constraints.items():
        set_constraint(model, name, implied)
    _warn_about_unused_constraints(model)
    model.data["poi"] = [
        model.declare_parameter(reference.text, reference) for reference in selection.poi
    ]
    leaf_factors = (factor for _, factors, _ in other_pairs for factor in factors)
    check_global_observables(
        model, [f for f in leaf_factors if f.name not in model.constraints_read]
    )
    _simplify_parameters(model.data["parameters"])


def _flatten_factors(
    model: Hs3SpecBuilder, distribution: JsonNode, seen: dict[str, None], depth: int = 0
) -> list[JsonNode]:
    """Return the distinct factors of `distribution`, expanding nested products."""
    if distribution.type != "product_dist":
        return [distribution]
    if depth > MAX_NESTING_DEPTH:
        distribution.raise_error(f"products nest over {MAX_NESTING_DEPTH} deep.", "too-deep")
    factors = []
    for reference in distribution["factors"]:
        if reference.text not in seen:
            seen[reference.text] = None
            factors += _flatten_factors(
                model, model.find_entry("distributions", reference), seen, depth + 1
            )
    return factors


def _add_channel(model: Hs3SpecBuilder, distribution: JsonNode) -> tuple[str, JsonNode]:
    """Add an empty channel for `distribution`; return its unique name and `distribution`."""
    name = distribution.name.removeprefix("model_").removeprefix("pdf_bin") or distribution.name
    name = make_unique_name(name, model.data["channels"])
    model.data["channels"][name], model.source_paths["channels", name] = {}, distribution.path
    return name, distribution


def _read_counts(
    model: Hs3SpecBuilder, distribution: JsonNode, data: JsonNode
) -> list[float] | None:
    """Return the counts of `data` in the bins of a HistFactory `distribution`."""
    if not data:
        return None
    if not distribution["axes"]:
        return data["contents"].read_numbers()
    bin_count = len(
        next(iter(distribution["samples"]), distribution)["data"]["contents"].read_numbers()
    )
    edges_by_axis, remaining_bin_count = {}, bin_count
    for axis in distribution["axes"]:
        edges_by_axis[axis.name] = axis.read_edges(remaining_bin_count)
        remaining_bin_count //= len(edges_by_axis[axis.name]) - 1
    if math.prod(len(edges) - 1 for edges in edges_by_axis.values()) != bin_count:
        distribution["axes"].raise_error(
            f"the axes must make the samples' {bin_count} bins.", "wrong-length"
        )
    names = [axis.name for axis in data["axes"]]
    if data.type == "binned":
        if names[1:] and names != list(edges_by_axis):
            data["axes"].raise_unsupported("data whose axes are not those of their distribution")
        for axis, edges in zip(data["axes"], edges_by_axis.values(), strict=False):
            if not _has_edges(axis, edges, bin_count):
                message = (
                    f"the bin edges of {format_repr(data.name)} are not those of "
                    f"{format_repr(distribution.name)}, and their bins are paired by index."
                )
                model.add_warning(axis, message)
        return data["contents"].read_numbers(bin_count)
    if not edges_by_axis.keys() <= set(names):
        data["axes"].raise_error(
            f"the data lack an axis of {format_repr(distribution.name)}.", "missing-key"
        )
    counts = [0.0] * bin_count
    entries = list(data["entries"])
    weights = (
        data["weights"].read_numbers(len(entries)) if data["weights"] else [1.0] * len(entries)
    )
    for entry, weight in zip(entries, weights, strict=True):
        values, index = dict(zip(names, entry.read_numbers(len(names)), strict=True)), 0
        for name, edges in edges_by_axis.items():
            if not edges[0] <= values[name] <= edges[-1]:
                entry.raise_error(
                    f"the event is outside the range of {format_repr(name)}.", "out-of-range"
                )
            index = (
                index * (len(edges) - 1) + bisect.bisect(edges, values[name], 1, len(edges) - 1) - 1
            )
        counts[index] += weight
    return counts


def _has_edges(axis: JsonNode, expected: list[float], max_bin_count: int) -> bool:
    """Whether `axis` has the `expected` edges, or states none."""
    if not (axis["edges"] or all(axis[key] for key in ("min", "max", "nbins"))):
        return True
    edges, tolerance = axis.read_edges(max_bin_count), 1e-5 * abs(expected[-1] - expected[0])
    pairs = zip(edges, expected, strict=False)
    return len(edges) == len(expected) and all(abs(a - b) <= tolerance for a, b in pairs)


def _read_pair(
    model: Hs3SpecBuilder, distribution: JsonNode, factors: list[JsonNode], data: JsonNode
) -> list[JsonNode]:
    """Add the channels of `distribution` and `data`; return the constraint factors."""
    if point := _read_data_point(model, factors, data):
        model.observed |= point
        poisson_factors = [
            factor
            for factor in factors
            if factor.type == "poisson_dist" and str(factor["x"].value) in point
        ]
        poisson_factors = [
            factor
            for factor in poisson_factors
            if isinstance(data.value, dict) and data.type != "point"
        ]
        for factor in poisson_factors:
            _add_counting_channel(model, factor, round_count(factor, point[factor["x"].text]))
        return [factor for factor in factors if factor not in poisson_factors]
    axes = {axis.name: axis for axis in data["axes"] or distribution["axes"]}
    if not axes:
        variate_names = (
            name
            for factor in factors
            for name in collect_variables(model, factor, only_variates=True)
        )
        axes = {
            name: data for name in variate_names if not model.settings.get(name, {}).get("fixed")
        }
    model.observables = set(axes)
    density_factors = [
        factor for factor in factors if model.observables & collect_variables(model, factor)
    ]
    if not density_factors and axes:
        distribution.raise_error(
            "it does not depend on the variables of its data.", "undeclared-name"
        )
    if density_factors:
        used_names = {
            name for factor in density_factors for name in collect_variables(model, factor)
        }
        for unused_axis in sorted(axes.keys() - used_names):
            message = (
                f"{format_repr(distribution.name)} does not depend on the axis "
                f"{format_repr(unused_axis)} of its data, so only that axis's range is used."
            )
            model.add_warning(axes[unused_axis], message)
        name, _ = _add_channel(model, distribution)
        model.data["channels"][name] = DensityChannelReader(model, name, axes).read_channel(
            density_factors, data
        )
        model.source_paths["channels", name, "observed"] = data.path
    model.observables = set()
    return [factor for factor in factors if factor not in density_factors]


def _read_data_point(
    model: Hs3SpecBuilder, factors: list[JsonNode], data: JsonNode
) -> dict[str, float]:
    """Return the value of each variable if `data` is a single measurement, else `{}`."""
    if not data:
        return {}
    if not isinstance(data.value, dict) or data.type == "point":
        value = data["value"].number if isinstance(data.value, dict) else data.number
        axes = list(data["axes"]) if isinstance(data.value, dict) else []
        if not axes and len(factors) != 1:
            data.raise_error("name the variable that this value is of, in 'axes'.", "missing-key")
        return {axes[0].name if axes else factors[0]["x"].text: value}
    entries = list(data["entries"])
    is_count = any(factor.type == "poisson_dist" for factor in factors)
    if (
        len(entries) != 1
        or not is_count
        or (data["weights"] and data["weights"].read_numbers() != [1])
    ):
        return {}
    names = [axis.name for axis in data["axes"]]
    return dict(zip(names, entries[0].read_numbers(len(names)), strict=True))


def _add_counting_channel(model: Hs3SpecBuilder, poisson: JsonNode, observed: float) -> None:
    function = model.lists["functions"].get(str(poisson["mean"].value))
    terms = list(function["summands"]) if function and function.type == "sum" else [poisson["mean"]]
    samples: dict[str, Any] = {}
    for term in terms:
        name = make_unique_name(str(term.value).rpartition("_proc_")[2] or "sample", samples)
        value = model.evaluate_constant(term)
        samples[name] = {"yields": model.resolve_reference(term) if value is None else value}
    model.data["channels"][_add_channel(model, poisson)[0]] = {
        "observed": observed,
        "samples": samples,
    }


def _warn_about_unused_constraints(model: Hs3SpecBuilder) -> None:
    """Warn about a Gaussian constraint that ROOT wrote but omitted from the likelihood."""
    parameters = model.data["parameters"]
    unconstrained_names = {
        name
        for name, parameter in parameters.items()
        if not (parameter.get("constraint") or parameter.get("fixed"))
    }
    for name, entry in model.lists["distributions"].items():
        if name not in model.constraints_read and entry["type"].value == "gaussian_dist":
            sides = [str(entry[key].value) for key in ("x", "mean")]
            for side, other in (sides, sides[::-1]):
                if side in unconstrained_names and model.settings.get(other, {}).get("fixed"):
                    message = (
                        f"{format_repr(name)} is not part of the likelihood, so "
                        f"{format_repr(side)} is free."
                    )
                    return model.add_warning(entry, message)


def _simplify_parameters(parameters: dict[str, Any]) -> None:
    """Abbreviate unit normal constraints, and drop bounds that exclude a fixed value."""
    for entry in parameters.values():
        if entry.get("constraint") == {"type": "normal", "observed": 0, "sigma": 1}:
            entry["constraint"] = "unit_normal"
        if entry.get("fixed") and not entry.get("min", -math.inf) <= entry.get(
            "value", 1
        ) <= entry.get("max", math.inf):
            entry.pop("min", None)
            entry.pop("max", None)
