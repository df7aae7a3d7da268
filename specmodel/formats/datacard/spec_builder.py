"""Builds the native spec of a datacard."""

import math
from collections import defaultdict
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from specmodel._utils.findings import (
    Finding,
    JsonPath,
    format_names,
    format_number,
    format_repr,
    suggest_remedy,
)
from specmodel.expressions import parse_formula, quote
from specmodel.formats.datacard.bin_errors import add_bin_errors
from specmodel.formats.datacard.card import (
    NUMBER,
    Card,
    CardColumn,
    CardLine,
    CardNuisance,
    NuisanceValue,
)
from specmodel.formats.datacard.samples import CardSampleBuilder, to_scalar_or_list
from specmodel.formats.datacard.shapes import ShapeFiles
from specmodel.spec.model import FORMAT_VERSION
from specmodel.spec.parameters import Parameter

POI = "r"
DATA_PROCESS = "data_obs"
#: Combine's relative tolerance between an observation and its histogram's integral.
DATA_TOLERANCE = 0.005


class CardSpecBuilder:
    def __init__(self, card: Card, shapes: ShapeFiles) -> None:
        self.card, self.shapes = card, shapes
        self.data: dict[str, Any] = {"specmodel": FORMAT_VERSION, "poi": []}
        self.data |= {key: {} for key in ("parameters", "definitions", "channels", "auxiliary")}
        self.parameters = self.data["parameters"]
        self.lines: dict[JsonPath, CardLine] = {}
        self.factors = {POI}
        if card.signals:
            self.data["poi"] = [POI]
            self.parameters[POI] = {"value": 1, "min": 0}
        for (section, name), (line, native) in card.declarations.items():
            self.data[section][name], self.lines[section, name] = native, line
        self._define_mass()
        self.nuisances: dict[CardColumn, list[tuple[CardNuisance, NuisanceValue]]] = defaultdict(
            list
        )
        for nuisance in card.nuisances:
            for column, entry in nuisance.entries.items():
                self.nuisances[column].append((nuisance, entry))
        columns = defaultdict(list)
        for column in card.rates:
            columns[column.channel].append(column)
        for channel in card.observed:
            with card.collect_errors():
                self.data["channels"][channel] = self._build_channel(channel, columns[channel])
        self._warn_about_unused_settings()
        self._remove_unused_factors()
        self._assign_groups()
        for name in card.frozen & self.parameters.keys():
            self.parameters[name] = self.parameters[name] | {"fixed": True}

    def get_line_number(self, path: JsonPath) -> int:
        """Return the number of the datacard line that defines `path` in the native spec."""
        for depth in (6, 3, 2):
            if line := self.lines.get(path[:depth]):
                return line.number
        return self.card.lines["rate"].number

    def _collect_formula_names(self) -> set[str]:
        auxiliary_formulas = [
            m[key] for m in self.data["auxiliary"].values() for key in ("mean", "sigma")
        ]
        formulas = [*self.data["definitions"].values(), *auxiliary_formulas]
        return {name for formula in formulas for name in parse_formula(formula).names}

    def _remove_unused_factors(self) -> None:
        """Remove unconstrained factors that scale no sample; no data could fit them."""
        used_names = (
            self._collect_formula_names()
            | self.factors
            | {nuisance.name for nuisance in self.card.nuisances}
        )
        for (section, name), (_, native) in self.card.declarations.items():
            if section == "parameters" and name not in used_names and "constraint" not in native:
                del self.parameters[name]

    def _define_mass(self) -> None:
        """Declare MH, fixed at the `mass` option, if a formula uses it undeclared."""
        if "MH" in self._collect_formula_names() - self.parameters.keys() and NUMBER.fullmatch(
            str(self.shapes.mass)
        ):
            self.parameters["MH"] = {"value": float(str(self.shapes.mass)), "fixed": True}
            self.shapes.uses_mass = True

    def _warn_about_unused_settings(self) -> None:
        card = self.card
        if card.has_errors:
            return
        if self.shapes.mass is not None and not self.shapes.uses_mass:
            message = (
                f"--mass {self.shapes.mass} is not used: the card reads no template with $MASS, "
                "and no formula needs a value for MH."
            )
            card.findings.append(Finding("unused-setting", (), message, "caution"))
        with_templates = {
            column.channel
            for column, rate in card.rates.items()
            if rate and self.shapes.find_shapes_line(column)
        }
        effective = {
            card.bin_errors[name].line.number for name in with_templates & {*card.bin_errors}
        }
        for setting in card.bin_errors.values():
            if setting.threshold >= 0 and setting.line.number not in effective:
                message = "autoMCStats is not used: its bins have no templates to take errors from."
                card.add_warning("unused-setting", setting.line, message, "caution")

    def _build_channel(self, name: str, columns: list[CardColumn]) -> dict[str, Any]:
        card, processes, samples = self.card, {}, {}
        for column in columns:
            has_sideband = any(nuisance.kind == "gmN" for nuisance, _ in self.nuisances[column])
            if card.rates[column] or has_sideband:
                process = CardSampleBuilder(card, self.shapes, column, self._declare_nuisance)
                if process.yields.any() or (has_sideband and not process.template):
                    self._add_rate_factors(process)
                    samples[column.process] = process.build_sample(self.nuisances[column])
                    processes[column.process] = process
        if not processes:
            card.lines["rate"].raise_error(
                f"every rate in bin {format_repr(name)} is 0; remove the bin."
            )
        first = next(iter(processes.values()))
        self._check_bin_counts(first, *processes.values())
        if first.bin_errors and first.bin_errors.threshold >= 0:
            norms = {
                key: self._compute_initial_norm(channel_process)
                for key, channel_process in processes.items()
            }
            parameters, error_samples = add_bin_errors(name, first.bin_errors, processes, norms)
            self.parameters |= parameters
            samples |= error_samples
        for key, process in processes.items():
            for modifier, line in process.lines.items():
                self.lines["channels", name, "samples", key, "modifiers", modifier] = line
        edges = first.template and first.template.edges
        return (
            self._read_observed(name) | ({"edges": edges} if edges else {}) | {"samples": samples}
        )

    def _check_bin_counts(self, first: CardSampleBuilder, *processes: CardSampleBuilder) -> None:
        for other in processes:
            if len(other.yields) != len(first.yields):
                sizes = f"has {len(other.yields)} bins, but {first.column} has {len(first.yields)}"
                line = self.shapes.find_shapes_line(other.column) or self.card.lines["rate"]
                line.raise_error(
                    f"{other.column} {sizes}; give them the same binning.", "wrong-length"
                )

    def _add_rate_factors(self, process: CardSampleBuilder) -> None:
        if process.column.process in self.card.signals:
            process.add_modifier(self.card.lines["process"], POI, {"type": "normfactor"})
        for line, name in self.card.factors.get(process.column, ()):
            self.factors.add(name)
            formula = {"type": "formula", "formula": quote(name)}
            process.add_modifier(
                line, name, {"type": "normfactor"} if name in self.parameters else formula
            )

    def _read_observed(self, channel: str) -> dict[str, Any]:
        if (observed_count := self.card.observed[channel]) is None:
            message = "the card has no 'observation' line, so the model has no data."
            self.card.add_warning("no-observation", self.card.lines["rate"], message)
            return {}
        line = self.lines["channels", channel, "observed"] = self.card.lines["observation"]
        if (template := self.shapes.find_template(CardColumn(channel, DATA_PROCESS))) is None:
            return {"observed": observed_count}
        total = template.values.sum()
        if observed_count != -1 and abs(total - observed_count) > (
            DATA_TOLERANCE * observed_count or 0.01
        ):
            line.raise_error(
                f"bin {format_repr(channel)} observes {format_number(observed_count)}, but its "
                f"{DATA_PROCESS} holds {total:.6g}; correct the number, or write -1 to take the "
                "histogram's.",
                "rate-mismatch",
            )
        return {"observed": to_scalar_or_list(template.values)}

    def _declare_nuisance(self, nuisance: CardNuisance) -> float:
        """Declare the parameter of `nuisance`; return its largest allowed absolute value."""
        name, native = nuisance.name, _create_parameter(nuisance)
        existing = self.parameters.setdefault(name, native)
        first_line = self.lines.setdefault(("parameters", name), nuisance.line)
        if _get_constraint(existing) != _get_constraint(native):
            reason = f"has another constraint on line {first_line.number}"
            reason = "is the signal strength" if first_line is nuisance.line else reason
            nuisance.line.raise_error(
                f"{format_repr(name)} {reason}; rename this one.", "name-clash"
            )
        return max(abs(existing.get(end, math.inf)) for end in ("min", "max"))

    def _compute_initial_norm(self, process: CardSampleBuilder) -> float:
        """Return the product of the rate factors of `process` at the initial values."""
        definitions = self.data["definitions"]
        # The spec's own checks report the names that are missing.
        values: dict[str, float] = defaultdict(lambda: 1.0)
        factors = [
            parse_formula(modifier.get("formula") or quote(modifier.get("parameter", key)))
            for key, modifier in process.modifiers.items()
            if modifier["type"] in ("formula", "normfactor")
        ]
        dependencies = {name: parse_formula(formula).names for name, formula in definitions.items()}
        with suppress(CycleError):
            order = TopologicalSorter(dependencies).static_order()
            for name in (*order, *(name for factor in factors for name in factor.names)):
                if name in definitions:
                    values[name] = parse_formula(definitions[name]).evaluate(values)
                elif name in self.parameters:
                    values[name] = Parameter.model_validate(self.parameters[name]).start
        return math.prod(factor.evaluate(values) for factor in factors)

    def _assign_groups(self) -> None:
        card, repeated = self.card, []
        declared_names = {nuisance.name for nuisance in card.nuisances} | {
            name for _, name in card.declarations
        }
        for group, members in card.groups.items():
            for name, line in members.items():
                if name not in declared_names and name not in self.parameters:
                    with card.collect_errors():
                        message = (
                            f"{format_repr(name)} is not in the "
                            f"card.{suggest_remedy(name, declared_names)}"
                        )
                        line.raise_error(message, "undeclared-name")
                elif "group" in self.parameters.get(name, ()):
                    repeated.append((name, line))
                elif name in self.parameters:
                    self.parameters[name] = self.parameters[name] | {"group": group}
        if repeated:
            names = format_names(dict(repeated), 3)
            message = f"a parameter has one group, so {names} stay in the first that names them."
            card.add_warning("unused-setting", repeated[0][1], message)
            self.data["metadata"] = {"groups": {k: list(v) for k, v in card.groups.items()}}


def _get_constraint(parameter: dict[str, Any]) -> Any:
    unit_normal = {"type": "normal", "observed": 0, "sigma": 1}
    return (
        unit_normal if (constraint := parameter.get("constraint")) == "unit_normal" else constraint
    )


def _create_parameter(nuisance: CardNuisance) -> dict[str, Any]:
    """Return the native parameter of `nuisance`, with Combine's range and initial value."""
    kind, line = nuisance.kind, nuisance.line
    if kind == "gmN":
        constraint = {"type": "poisson", "observed": nuisance.arguments[0], "scale": 1}
        return {"value": nuisance.arguments[0] + 1, "min": 0, "constraint": constraint}
    if kind == "unif" or "U" in kind:
        lower, upper = nuisance.arguments or (-1, 1)
        return {"value": (lower + upper) / 2, "min": lower, "max": upper}
    if kind == "gmM":
        error, *other_errors = {entry.value for entry in nuisance.entries.values()}
        if other_errors or not 1e-100 < error < 1:
            line.raise_error(
                "a gmM takes one relative error, below 1, for all its columns; correct it."
            )
        gamma = {"type": "poisson", "observed": error**-2 - 1, "scale": error**-2}
        return {
            "value": 1,
            "min": max(0.01, 1 - 5 * error),
            "max": 1 + 5 * error,
            "constraint": gamma,
        }
    bounds = [-4.0, 4.0] if kind == "shape" else [-7.0, 7.0]
    for entry in nuisance.entries.values() if kind == "trG" else ():
        side = int(entry.value < 0)
        bounds[side] = min(bounds[side], -1 / entry.value, key=abs)
    return {"min": bounds[0], "max": bounds[1], "constraint": "unit_normal"}
