"""Converts HS3 event distributions to samples and densities."""

from collections import ChainMap
from typing import Any

from specmodel._utils.findings import format_repr
from specmodel.expressions import parse_formula, quote
from specmodel.formats.export import make_unique_name
from specmodel.formats.hs3.entry import JsonNode
from specmodel.formats.hs3.functions import format_polynomial
from specmodel.formats.hs3.spec_builder import MAX_NESTING_DEPTH, Expression, Hs3SpecBuilder

MAX_DENSITY_COUNT = 10_000
#: The keys that can name a distribution's random variable.
_VARIATE_KEYS = ("x", "m", "mass")
_EXTENDED_TYPES = ("extend_pdf", "rate_extended_dist", "bincounts_extended_dist")


def collect_variables(
    model: Hs3SpecBuilder, distribution: JsonNode, only_variates: bool = False
) -> set[str]:
    """Return the names that `distribution` depends on, or only its random variables."""
    entries_by_name = ChainMap(
        model.lists["distributions"], {} if only_variates else model.lists["functions"]
    )
    variable_names: set[str] = set()
    seen, pending = {distribution.name}, [distribution]
    while pending:
        entry = pending.pop()
        for key in entry.keys():  # noqa: SIM118
            value = entry[key].value
            names = {
                v for v in (value if isinstance(value, list) else [value]) if isinstance(v, str)
            }
            if key == "data":
                names = {axis.name for axis in entry[key]["axes"]}
            elif key == "expression":
                names = set(parse_formula(model.translate_expression(entry)).names)
            if key not in ("name", "type"):
                pending += [
                    entries_by_name[name] for name in names - seen if name in entries_by_name
                ]
                seen |= names
                if not only_variates or key in (*_VARIATE_KEYS, "data"):
                    variable_names |= names
    return variable_names


class DensityChannelReader:
    """Converts the distributions and data of one channel that has observables."""

    def __init__(self, model: Hs3SpecBuilder, name: str, axes: dict[str, JsonNode]) -> None:
        self.model, self.name, self.axes = model, name, axes
        self.ranges = {name: self._read_range(name, axis) for name, axis in axes.items()}
        self._density_count = 0

    def _read_range(self, name: str, axis: JsonNode) -> dict[str, float]:
        if axis["categories"]:
            axis.raise_unsupported("an axis of categories")
        axis_bounds = {key: axis[key].number for key in ("min", "max") if axis[key]}
        if axis["edges"]:
            axis_bounds = {"min": axis.read_edges()[0], "max": axis.read_edges()[-1]}
        bounds = self.model.settings.get(name, {}) | axis_bounds
        if not {"min", "max"} <= bounds.keys():
            axis.raise_error(
                f"the observable {format_repr(name)} needs a 'min' and a 'max'.", "missing-key"
            )
        return {"min": bounds["min"], "max": bounds["max"]}

    def read_channel(self, factors: list[JsonNode], data: JsonNode) -> dict[str, Any]:
        """Return the native channel for the product of `factors` and its `data`."""
        channel: dict[str, Any] = {"observables": self.ranges}
        event_count = self._read_data(channel, data, factors[0]) if data else 1.0
        samples: dict[str, Any] = {}
        extended = [factor for factor in factors if self._is_extended(factor)]
        if extended[1:]:
            extended[1].raise_unsupported("a product of several extended distributions")
        if extended:
            other_factors = [factor for factor in factors if factor is not extended[0]]
            terms = self._list_extended_terms(extended[0])
            if terms[1:] and self._has_shared_observable(extended[0], other_factors):
                # The product is normalised as a whole, so it does not distribute over the sum.
                total_yield = " + ".join(f"({total})" for _, total, _ in terms)
                terms = [(extended[0].name, total_yield, extended[0])]
            for name, total, component in terms:
                samples[make_unique_name(name, samples)] = {
                    "yields": total,
                    "density": self._read_product([component, *other_factors], 0),
                }
        else:
            # A free total does not change the profile likelihood of the other parameters.
            total = make_unique_name(
                f"{self.name}_events", {*self.model.settings, *self.model.data["parameters"]}
            )
            self.model.data["parameters"][total] = {"value": event_count or 1.0, "min": 0}
            samples[factors[0].name] = {
                "yields": quote(total),
                "density": self._read_product(factors, 0),
            }
            self.model.add_warning(
                factors[0],
                f"it is not extended, so its total is a free parameter, {format_repr(total)}.",
                "advice",
            )
        return channel | {"samples": samples}

    def _has_shared_observable(self, distribution: JsonNode, other_factors: list[JsonNode]) -> bool:
        observables = self.model.observables & collect_variables(self.model, distribution)
        return any(observables & collect_variables(self.model, other) for other in other_factors)

    def _read_data(self, channel: dict[str, Any], data: JsonNode, distribution: JsonNode) -> float:
        """Store `data` as the observation of `channel`, and return the event count."""
        if data.type == "binned" and len(self.axes) == 1:
            channel["edges"] = next(iter(self.axes.values())).read_edges(
                len(list(data["contents"]))
            )
            channel["observed"] = data["contents"].read_numbers(len(channel["edges"]) - 1)
            if distribution.type not in ("bincounts_extended_dist", "histogram_dist"):
                message = "densities are integrated over each bin, where ROOT takes its centre."
                self.model.add_warning(data, f"{format_repr(data.name)} is binned: {message}")
            return sum(channel["observed"])
        if data.type != "unbinned":
            data.raise_unsupported(f"{data.type} data in {len(self.axes)} observables")
        if data["weights"] and set(data["weights"].read_numbers()) - {1.0}:
            data["weights"].raise_unsupported("weighted events")
        rows = data["entries"].value
        if not (
            isinstance(rows, list)
            and all(type(row) is list and len(row) == len(self.axes) for row in rows)
        ):
            rows = [event.read_numbers(len(self.axes)) for event in data["entries"]]
        channel["observed"] = {
            "events": {name: [row[i] for row in rows] for i, name in enumerate(self.axes)}
        }
        return len(rows)

    def _get_summands(self, mixture: JsonNode) -> list[JsonNode]:
        return [
            self.model.find_entry("distributions", reference) for reference in mixture["summands"]
        ]

    def _is_extended(self, entry: JsonNode) -> bool:
        if entry.type != "mixture_dist":
            return entry.type in _EXTENDED_TYPES
        coefficient_count = len(list(entry["coefficients"]))
        has_yields = coefficient_count in (0, len(list(entry["summands"])))
        if entry["extended"].is_true and not has_yields:
            message = "an extended mixture needs a coefficient for each summand; add the rest."
            entry["coefficients"].raise_error(message, "wrong-length")
        return has_yields and (not entry["extended"] or entry["extended"].is_true)

    def _list_extended_terms(self, entry: JsonNode) -> list[tuple[str, Expression, JsonNode]]:
        """Return the name, yield and shape of each component of an extended distribution."""
        model = self.model
        if entry.type in _EXTENDED_TYPES:
            shape = model.find_entry(
                "distributions", entry["pdf"] or entry["dist"] or entry["distribution"]
            )
            if entry["range"]:
                entry["range"].raise_unsupported("a total within a named range")
            return [(shape.name, self._read_yield(entry["norm"] or entry["rate"]), shape)]
        summands, weights = self._get_summands(entry), list(entry["coefficients"])
        if weights:
            return [
                (summand.name, self._read_yield(weight), summand)
                for weight, summand in zip(weights, summands, strict=True)
            ]
        if any(summand.type not in _EXTENDED_TYPES for summand in summands):
            entry.raise_unsupported(
                "a mixture without coefficients, of distributions without totals"
            )
        return [term for summand in summands for term in self._list_extended_terms(summand)]

    def _read_yield(self, reference: JsonNode) -> Expression:
        if function := self.model.lists["functions"].get(str(reference.value)):
            return self.model.resolve_formula(self.model.translate_function(function), function)
        return self.model.resolve_reference(reference)

    def _read_product(self, factors: list[JsonNode], depth: int) -> dict[str, Any]:
        densities = [self._read_density(factor, depth + 1) for factor in factors]
        return {"type": "product", "densities": densities} if densities[1:] else densities[0]

    def _read_density(self, entry: JsonNode, depth: int) -> dict[str, Any]:
        model, kind = self.model, entry.type
        self._density_count += 1
        if depth > MAX_NESTING_DEPTH or self._density_count > MAX_DENSITY_COUNT:
            entry.raise_error(
                f"distributions nest over {MAX_NESTING_DEPTH} deep, or make over "
                f"{MAX_DENSITY_COUNT:,} parts.",
                "too-deep",
            )
        if kind == "product_dist":
            factors = [
                model.find_entry("distributions", reference) for reference in entry["factors"]
            ]
            if not factors or not all(
                model.observables & collect_variables(model, factor) for factor in factors
            ):
                entry.raise_unsupported("a constraint inside a mixture")
            return self._read_product(factors, depth)
        if kind == "mixture_dist":
            return self._read_mixture(entry, depth)
        if kind in _EXTENDED_TYPES:
            return self._read_density(self._list_extended_terms(entry)[0][2], depth + 1)
        if kind == "generic_dist":
            return {
                "type": "formula",
                "formula": model.resolve_formula(model.translate_expression(entry), entry),
            }
        if kind == "density_function_dist":
            return {"type": "formula", "formula": model.resolve_reference(entry["function"])}
        if kind == "histogram_dist":
            contents = entry["data"]["contents"].read_numbers()
            axes = {axis.name: axis.read_edges(len(contents)) for axis in entry["data"]["axes"]}
            edges = list(axes.values()) if len(axes) != 1 else next(iter(axes.values()))
            return {
                "type": "histogram",
                "observable": list(axes),
                "edges": edges,
                "contents": contents,
            }
        if kind == "uniform_dist":
            names = [variable.text for variable in entry["x"].as_list()]
            uniform_densities = [{"type": "uniform", "observable": name} for name in names]
            return (
                uniform_densities[0]
                if len(uniform_densities) == 1
                else {"type": "product", "densities": uniform_densities}
            )
        return self._read_parametric_density(entry)

    def _read_mixture(self, entry: JsonNode, depth: int) -> dict[str, Any]:
        densities = [
            self._read_density(summand, depth + 1) for summand in self._get_summands(entry)
        ]
        weights = list(map(self.model.resolve_reference, entry["coefficients"]))
        if not weights and densities:
            weights = [total for _, total, _ in self._list_extended_terms(entry)]
        if len(weights) == len(densities):
            weight_sum = " + ".join(f"({weight})" for weight in weights)
            weights = [f"({weight}) / ({weight_sum})" for weight in weights[:-1]]
        return (
            densities[0]
            if len(densities) == 1
            else {"type": "sum", "densities": densities, "fractions": weights}
        )

    def _read_parametric_density(self, entry: JsonNode) -> dict[str, Any]:
        """Convert a parametric distribution of one observable to a density."""
        model, kind = self.model, entry.type
        variate = next((entry[key] for key in _VARIATE_KEYS if entry[key]), entry["x"])

        def create_native_density(type: str, **keys: str) -> dict[str, Any]:
            if variate.text not in self.ranges:
                variate.raise_unsupported(
                    f"a {kind} whose variable, {format_repr(variate.text)}, is not an observable"
                )
            arguments = {
                native_key: model.resolve_reference(entry[hs3_key])
                for native_key, hs3_key in keys.items()
            }
            for key in keys.values():
                if model.observables.intersection(
                    parse_formula(model.resolve_reference(entry[key])).names
                ):
                    entry[key].raise_unsupported(f"a {kind} whose {key!r} depends on an observable")
            return {"type": type, "observable": variate.text, **arguments}

        def create_formula_density(text: str, *keys: str) -> dict[str, Any]:
            operands = {key: model.format_operand(entry[key]) for key in keys} | {
                "x": model.format_operand(variate)
            }
            return {
                "type": "formula",
                "formula": model.resolve_formula(text.format(**operands) if keys else text, entry),
            }

        if kind in ("gaussian_dist", "normal_dist"):
            return create_native_density("normal", mean="mean", sigma="sigma")
        if kind == "exponential_dist":
            return create_native_density("exponential", rate="c")
        if kind in ("bernstein_poly_dist", "bernstein_dist"):
            return create_native_density("bernstein") | {
                "coefficients": list(map(model.resolve_reference, entry["coefficients"]))
            }
        if kind.startswith("crystalball"):
            _check_crystal_ball_keys(entry)
        has_one_tail = model.follows_root and all(entry[key] for key in ("alpha", "n", "sigma"))
        if kind == "crystalball_dist" and has_one_tail:
            density = create_native_density(
                "crystal_ball", mean="m0", sigma="sigma", alpha_low="alpha", n_low="n"
            )
            # RooCBShape has one tail, on the side that the sign of alpha gives. In the standard
            # the same keys set both tails.
            coefficient, name = model.match_scaled_parameter(entry["alpha"]) or (
                model.evaluate_constant(entry["alpha"]),
                "",
            )
            if coefficient is None:
                entry["alpha"].raise_unsupported("a Crystal Ball whose tail may be on either side")
            if coefficient * model.data["parameters"].get(name, {}).get("value", 1) < 0:
                density |= {
                    "alpha_high": f"-({density.pop('alpha_low')})",
                    "n_high": density.pop("n_low"),
                }
            return density
        if kind in ("crystalball_dist", "crystalball_doublesided_dist"):
            if entry["sigma_L"].value != entry["sigma_R"].value:
                entry.raise_unsupported("a Crystal Ball with two widths")
            tails = {
                f"{key}_{side}": f"{key}_{letter}" if entry[f"{key}_{letter}"] else key
                for key in ("alpha", "n")
                for side, letter in (("low", "L"), ("high", "R"))
            }
            return create_native_density(
                "crystal_ball", mean="m0", sigma="sigma_L" if entry["sigma_L"] else "sigma", **tails
            )
        if kind == "polynomial_dist":
            return create_formula_density(format_polynomial(model, entry))
        if kind == "chebychev_dist":
            low, high = self.ranges[create_native_density("formula")["observable"]].values()
            scaled = f"(2 * {model.format_operand(variate)} - {low + high!r}) / {high - low!r}"
            angle = f"acos(max(-1, min(1, {scaled})))"
            terms = enumerate(map(model.format_operand, entry["coefficients"]), 1)
            return create_formula_density(
                "1" + "".join(f" + {term} * cos({order} * {angle})" for order, term in terms)
            )
        if kind.lower() in _FORMULAS:
            return create_formula_density(*_FORMULAS[kind.lower()])
        entry.raise_unsupported(f"a distribution of type {format_repr(kind)}")


def _check_crystal_ball_keys(entry: JsonNode) -> None:
    for key in ("alpha", "n", "sigma"):
        left, right = entry[f"{key}_L"], entry[f"{key}_R"]
        if entry[key] and (left or right):
            entry[key].raise_error(
                f"give either {key!r}, or '{key}_L' and '{key}_R'.", "duplicate-name"
            )
        if bool(left) != bool(right):
            # ROOT writes only the left tail of both a one-sided and a symmetric RooCrystalBall.
            message = (
                f"only one of '{key}_L' and '{key}_R' is given, which may mean one tail or two "
                "equal ones; give both."
            )
            entry.raise_error(message, "missing-key")


_FORMULAS = {
    "lognormal_dist": ("exp(-((log({x}) - {mu}) / {sigma})**2 / 2) / {x}", "mu", "sigma"),
    "gamma_dist": (
        "({x} - {mu})**({gamma} - 1) * exp(-({x} - {mu}) / {beta})",
        "gamma",
        "beta",
        "mu",
    ),
    "bifurkated_gaussian_dist": (
        "exp(-(min({x} - {mean}, 0) / {sigmaL})**2 / 2 - (max({x} - {mean}, 0) / {sigmaR})**2 / 2)",
        *("mean", "sigmaL", "sigmaR"),
    ),
    "argus_dist": (
        "{x} * max(1 - ({x} / {resonance})**2, 0)**{power}"
        " * exp({slope} * (1 - ({x} / {resonance})**2))",
        *("resonance", "slope", "power"),
    ),
}
