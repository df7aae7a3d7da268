"""Converts an HS3 `histfactory_dist` to a channel."""

import math
import re
from collections import ChainMap
from typing import Any, NamedTuple

from specmodel._utils.findings import format_repr
from specmodel.expressions import quote
from specmodel.formats.export import make_unique_name
from specmodel.formats.hs3.constraints import set_constraint
from specmodel.formats.hs3.densities import collect_variables
from specmodel.formats.hs3.entry import JsonNode
from specmodel.formats.hs3.functions import read_interpolation
from specmodel.formats.hs3.spec_builder import Hs3SpecBuilder

_PER_BIN_TYPES = ("staterror", "shapesys", "shapefactor")
_CONSTRAINTS = {"Gauss": "normal", "Gaussian": "normal", "Poisson": "poisson", "Const": "constant"}
_DEFAULT_INTERPOLATIONS = ("code4", "code4p")


class _BinParameterSet(NamedTuple):
    """A modifier's per-bin parameters. `name` is None if they cannot form a native set."""

    name: str | None
    parameters: list[str]
    constraint: str | None


class TemplateChannelReader:
    def __init__(
        self, model: Hs3SpecBuilder, name: str, entry: JsonNode, counts: list[float] | None
    ) -> None:
        self.model, self.name, self.entry, self.counts = model, name, entry, counts
        self.samples = list(entry["samples"])
        if not self.samples:
            entry.raise_error("it has no samples; add one.", "missing-key")
        self.bin_count = len(self.samples[0]["data"]["contents"].read_numbers())
        self.parameter_sets: dict[tuple[str | int, ...], _BinParameterSet] = {}
        self.constraints: list[JsonNode] = []

    def declare_bin_parameters(self) -> None:
        """Assign native names to the parameters of every per-bin modifier."""
        model = self.model
        stat_sets: dict[tuple[str, ...], _BinParameterSet] = {}
        for sample in self.samples:
            for modifier in sample["modifiers"]:
                if modifier.type == "staterror":
                    self.parameter_sets[modifier.path] = self._get_stat_set(modifier, stat_sets)
                elif modifier.type in _PER_BIN_TYPES:
                    self.parameter_sets[modifier.path] = self._create_parameter_set(modifier)
                elif modifier.type == "custom":
                    step = model.find_entry("functions", modifier["name"])
                    names = [str(reference.value) for reference in step["parameters"]]
                    if step.type == "step" and all(name.startswith("gamma_") for name in names):
                        self.parameter_sets[modifier.path] = self._create_parameter_set(step)
        model.source_paths["channels", self.name, "observed"] = self.entry.path

    def _get_stat_set(
        self, modifier: JsonNode, stat_sets: dict[tuple[str, ...], _BinParameterSet]
    ) -> _BinParameterSet:
        """The staterrors of a channel share one set, unless they name different `parameters`."""
        names = tuple(reference.text for reference in modifier["parameters"])
        if names not in stat_sets and (names or not stat_sets):
            stat_set = self._create_parameter_set(modifier)
            return stat_sets.setdefault(tuple(stat_set.parameters), stat_set)
        stat_set = stat_sets.get(names) or next(iter(stat_sets.values()))
        constraint = self._read_constraint_type(modifier)
        is_stated = modifier["constraint"] or modifier["constraint_type"]
        if is_stated and stat_set.constraint and constraint != stat_set.constraint:
            message = "staterrors that share parameters have different constraints; choose one."
            modifier.raise_error(message, "name-clash")
        return stat_set

    def _create_parameter_set(self, modifier: JsonNode) -> _BinParameterSet:
        model, is_stat = self.model, modifier.type == "staterror"
        names = [reference.text for reference in modifier["parameters"]]
        set_name = f"stat_{self.name}"
        if not is_stat:
            label = modifier["parameter"] or modifier["name"]
            set_name = (
                label.text if label or not names else names[0].rstrip("0123456789_") or "gamma"
            )
        names = names or [f"gamma_{set_name}_bin_{index}" for index in range(self.bin_count)]
        if len(names) != self.bin_count:
            modifier["parameters"].raise_error(
                f"give one for each of the {self.bin_count} bins.", "wrong-length"
            )
        constraint = self._read_constraint_type(modifier)
        owner = model.aliases.get(names[0], "").rpartition("[")[0]
        if [model.aliases.get(name) for name in names] == _list_component_names(
            owner, self.bin_count
        ):
            return _BinParameterSet(owner if model.is_set_shareable[owner] else None, names, None)
        if len(set(names)) < self.bin_count or any(
            n in model.aliases or n in model.lists["functions"] for n in names
        ):
            if constraint in ("normal", "poisson"):
                modifier.raise_unsupported("a constraint type on parameters that other bins share")
            return _BinParameterSet(None, names, None)
        if match := re.fullmatch(r"gamma_(.+)_bin_0", names[0]):
            set_name = match[1]
        set_name = make_unique_name(
            set_name,
            ChainMap[str, Any](model.is_set_shareable, model.settings, model.lists["functions"]),
        )
        model.is_set_shareable[set_name] = constraint not in ("normal", "poisson")
        for name, native_name in zip(
            names, _list_component_names(set_name, self.bin_count), strict=True
        ):
            model.aliases[name], setting = native_name, dict(model.settings.get(name, {}))
            if constraint == "constant" and "fixed" not in setting:
                setting["fixed"] = (
                    True  # ROOT also writes 'Const' for factors that it lists as free.
                )
            overrides = {
                k: v for k, v in setting.items() if (k, v) not in (("value", 1), ("fixed", False))
            }
            if overrides.get("min") == 0:
                del overrides["min"]
            model.data["parameters"] |= {native_name: overrides} if overrides else {}
            model.source_paths["parameters", native_name] = model.source_paths.get(
                ("parameters", name), modifier.path
            )
        return _BinParameterSet(set_name, names, constraint)

    def _read_constraint_type(self, modifier: JsonNode) -> str | None:
        """Return a per-bin modifier's constraint type; None if absent or explicit."""
        if modifier["constraints"]:
            self.constraints += [
                self.model.find_entry("distributions", reference)
                for reference in modifier["constraints"]
                if reference
            ]
            return None
        parents = [modifier, self.entry["staterror"]][: 1 + (modifier.type == "staterror")]
        constraint_entries = [
            parent[key]
            for parent in parents
            for key in ("constraint_type", "constraint")
            if parent[key]
        ]
        if constraint_entries and constraint_entries[0].text not in _CONSTRAINTS:
            constraint_entries[0].raise_unsupported(
                f"the constraint {format_repr(constraint_entries[0].text)} on the factors of bins"
            )
        if constraint_entries:
            return _CONSTRAINTS[constraint_entries[0].text]
        if modifier.type == "staterror" and (self.model.version < 3 or self.entry["staterror"]):
            return "poisson"
        return "normal" if self.model.version < 3 and modifier["data"]["vals"].value else None

    def read(self) -> list[JsonNode]:
        """Populate the channel, and return the constraint distributions that it references."""
        channel = self.model.data["channels"][self.name]
        channel |= {} if self.counts is None else {"observed": self.counts}
        axes = list(self.entry["axes"])
        if len(axes) == 1 and (edges := axes[0].read_edges(self.bin_count)) != list(
            range(self.bin_count + 1)
        ):
            channel["edges"] = edges
        samples = channel["samples"] = {}
        for sample in self.samples:
            if sample.name in samples:
                sample.raise_error("another sample has this name; rename one.", "duplicate-name")
            self.model.source_paths["channels", self.name, "samples", sample.name] = sample.path
            samples[sample.name] = self._read_sample(sample)
        self._fix_bins_below_threshold(samples)
        self._apply_global_observables(samples)
        return self.constraints

    def _read_sample(self, sample: JsonNode) -> dict[str, Any]:
        yields, modifiers = sample["data"]["contents"].read_numbers(self.bin_count), {}  # type: ignore[var-annotated]
        for entry in sample["modifiers"]:
            parameter, modifier = self._read_modifier(entry, sample, yields)
            key = parameter + " (shape)" * (parameter in modifiers and entry.type == "histosys")
            key = make_unique_name(key, modifiers)
            if key != parameter and modifier["type"] != "formula":
                modifier = {"type": modifier["type"], "parameter": parameter} | modifier
            modifiers[key] = modifier
            self.model.source_paths[
                "channels", self.name, "samples", sample.name, "modifiers", key
            ] = entry.path
        native_sample = {"yields": yields, "modifiers": modifiers}
        # ROOT clips shifted yields at zero; the standard does not specify that.
        is_floored = (
            "ROOT" in self.model.writer_packages or sample.path[1::2] in self.model.floored_samples
        )
        has_shifts = any(
            native_modifier["type"] == "histosys" for native_modifier in modifiers.values()
        )
        return native_sample | ({"floor": 0} if is_floored and has_shifts else {})

    def _read_modifier(
        self, entry: JsonNode, sample: JsonNode, yields: list[float]
    ) -> tuple[str, dict[str, Any]]:
        """Return the parameter name and the native form of the modifier `entry`."""
        model, kind = self.model, entry.type
        if entry.path in self.parameter_sets:
            model.modifier_parameters.update(self.parameter_sets[entry.path].parameters)
            return self._read_per_bin_modifier(entry, sample, yields)
        if kind == "custom":
            function = model.find_entry("functions", entry["name"])
            model.modifier_parameters |= collect_variables(model, function)
            if function.type == "step":
                return entry.name, {
                    "type": "formula",
                    "formula": list(map(model.resolve_reference, function["parameters"])),
                }
            return entry.name, {
                "type": "formula",
                "formula": model.resolve_formula(model.translate_function(function), function),
            }
        if kind not in ("normfactor", "normsys", "histosys"):
            entry.raise_unsupported(f"a modifier of type {format_repr(kind)}")
        for key in ("parameters", "constraints"):
            if len(list(entry[key])) > 1:
                entry[key].raise_error(
                    f"a {kind} has one parameter; remove the others.", "wrong-length"
                )
        parameter_entry = next(iter(entry["parameters"]), entry["parameter"])
        name = (
            parameter_entry.text
            if parameter_entry
            else "alpha_" * (kind != "normfactor") + entry.name
        )
        model.modifier_parameters.add(name)
        if name in model.lists["functions"]:
            model.modifier_parameters |= collect_variables(model, model.lists["functions"][name])
        if kind == "normfactor":
            self._read_modifier_constraint(entry, name, 1.0)
            if name in model.lists["functions"]:
                return name, {
                    "type": "formula",
                    "formula": model.resolve_formula(quote(name), entry),
                }
            return model.declare_parameter(name, entry, value=1.0, min=0.0), {"type": kind}
        parameter, data = (
            model.declare_parameter(name, entry, value=0.0, min=-5.0, max=5.0),
            entry["data"],
        )
        self._read_modifier_constraint(entry, name, 0.0)
        modifier: dict[str, Any] = {"type": kind}
        for side in ("hi", "lo"):
            modifier[side] = (
                data[side].number
                if kind == "normsys"
                else data[side]["contents"].read_numbers(self.bin_count)
            )
        interpolation_code = read_interpolation(
            entry["interpolation"] or self.entry["default_interpolation"], kind
        )
        return parameter, modifier | (
            {}
            if interpolation_code in _DEFAULT_INTERPOLATIONS
            else {"interpolation": interpolation_code}
        )

    def _read_modifier_constraint(self, entry: JsonNode, name: str, center: float) -> None:
        """Record the explicit or implied constraint on the parameter `name`."""
        model = self.model
        keys = ("constraint_name", "constraint", "constraint_type")
        constraint_entry = next(iter(entry["constraints"])) if entry["constraints"].value else None
        constraint_entry = (
            next((entry[key] for key in keys if entry[key]), entry["constraint"])
            if constraint_entry is None
            else constraint_entry
        )
        if constraint_entry and (
            constraint_entry.text in model.lists["distributions"]
            or constraint_entry.path[-1] not in keys[1:]
        ):
            self.constraints.append(model.find_entry("distributions", constraint_entry))
            return
        # Until 0.3, ROOT gave a systematic a unit Gaussian unless the file named another.
        is_implied = not center and model.version < 3 and not entry["constraints"]
        if constraint_entry and constraint_entry.text not in ("Gauss", "Gaussian", "Const"):
            constraint_entry.raise_unsupported(
                f"the constraint {format_repr(constraint_entry.text)} on a {entry.type}"
            )
        if (
            is_implied
            and not constraint_entry
            and model.version == 2
            and not model.implied_constraints
        ):
            message = "systematics that name no constraint have a unit Gaussian, as in ROOT 6.38."
            model.add_warning(entry, message)
        if constraint_entry.value != "Const" and (constraint_entry or is_implied):
            observed = model.settings.get(f"nom_{name}", {}).get("value", center)
            self._warn_if_floating(entry, f"nom_{name}")
            native_name = model.declare_parameter(name, entry, value=center)
            model.implied_constraints[native_name] = {
                "type": "normal",
                "observed": observed,
                "sigma": 1.0,
            }

    def _read_per_bin_modifier(
        self, entry: JsonNode, sample: JsonNode, yields: list[float]
    ) -> tuple[str, dict[str, Any]]:
        model, (name, parameters, constraint) = self.model, self.parameter_sets[entry.path]
        if name is None:
            for parameter in parameters:
                model.settings.setdefault(parameter, {"value": 1.0, "min": 0.0})
            formulas = [model.resolve_formula(quote(parameter), entry) for parameter in parameters]
            return (entry["name"] or entry["type"]).text, {"type": "formula", "formula": formulas}
        if constraint not in ("normal", "poisson"):
            is_explicit = constraint or entry["constraints"] or entry.type == "staterror"
            if entry["data"]["vals"] and not is_explicit:
                message = (
                    f"the 'vals' of {format_repr(name)} are not used, since it names no constraint."
                )
                model.add_warning(entry, message)
            return name, {"type": "shapefactor"}
        if entry.type == "staterror":
            if error_entry := sample["data"]["errors"]:
                errors = error_entry.read_numbers(self.bin_count)
            else:
                errors = [math.sqrt(abs(nominal)) * (model.version < 3) for nominal in yields]
            return name, {"type": "staterror", "errors": errors, "constraint": constraint}
        errors = entry["data"]["vals"].read_numbers(self.bin_count)
        if self._has_relative_errors(entry, errors, yields, parameters):
            for component, error, value in zip(
                _list_component_names(name, self.bin_count), errors, yields, strict=True
            ):
                if value <= 0 < error:  # No absolute error can express this.
                    set_constraint(model, component, _create_gamma_constraint(constraint, error))
            errors = [abs(error * value) for error, value in zip(errors, yields, strict=True)]
        return name, {"type": "shapesys", "errors": errors, "constraint": constraint}

    def _has_relative_errors(
        self, entry: JsonNode, errors: list[float], yields: list[float], names: list[str]
    ) -> bool:
        """ROOT's `vals` are relative errors, but other writers' are absolute.

        Both set a factor's upper bound five sigmas above 1, which identifies the convention.
        """
        if self.model.writer_packages & {"ROOT", "specmodel"} or self.model.root_metadata:
            return True
        upper_bounds = [self.model.settings.get(name, {}).get("max", math.nan) for name in names]
        for is_relative in (True, False):
            bins = zip(upper_bounds, errors, yields, strict=True)
            if all(
                math.isclose((upper_bound - 1) * (1 if is_relative else y), 5 * e, rel_tol=1e-3)
                for upper_bound, e, y in bins
                if e
            ):
                return is_relative
        self.model.add_warning(
            entry,
            f"the 'vals' of {format_repr(entry['name'].value)} are read as relative, as in ROOT.",
        )
        return True

    def _warn_if_floating(self, entry: JsonNode, name: str) -> None:
        setting = self.model.settings.get(name, {})
        if "value" in setting and not setting.get("fixed"):
            message = (
                f"the global observable {format_repr(name)} is not constant; it is treated as "
                "fixed."
            )
            self.model.add_warning(entry, message)

    def _apply_global_observables(self, samples: dict[str, Any]) -> None:
        """Take the observed value of each bin's implied constraint from `nom_PARAMETER`."""
        for name, parameters, kind in {
            parameter_set.name: parameter_set for parameter_set in self.parameter_sets.values()
        }.values():
            if name is None or kind not in ("normal", "poisson"):
                continue
            yields_and_errors = [
                (sample["yields"], modifier["errors"])
                for sample in samples.values()
                for key, modifier in sample["modifiers"].items()
                if modifier.get("parameter", key) == name and "errors" in modifier
            ]
            for index, parameter in enumerate(parameters):
                observed = self.model.settings.get(f"nom_{parameter}", {}).get("value")
                total = sum(yields[index] for yields, _ in yields_and_errors)
                error = math.hypot(*(errors[index] for _, errors in yields_and_errors))
                if observed is None or min(total, error) <= 0:
                    continue
                self._warn_if_floating(self.entry, f"nom_{parameter}")
                implied = _create_gamma_constraint(kind, error / total)
                # ROOT derives the errors from single-precision histograms.
                if not math.isclose(observed, implied["observed"], rel_tol=1e-5):
                    set_constraint(self.model, f"{name}[{index}]", implied | {"observed": observed})

    def _fix_bins_below_threshold(self, samples: dict[str, Any]) -> None:
        """Fix the staterror factor of bins with a relative error below `relThreshold`."""
        threshold = self.entry["staterror"]["relThreshold"]
        staterrors = [
            (modifier.get("parameter", key), sample["yields"], modifier["errors"])
            for sample in samples.values()
            for key, modifier in sample["modifiers"].items()
            if modifier["type"] == "staterror"
        ]
        for bin_index in range(self.bin_count) if threshold and staterrors else ():
            error = math.hypot(*(errors[bin_index] for _, _, errors in staterrors))
            if error < threshold.number * sum(yields[bin_index] for _, yields, _ in staterrors):
                self.model.data["parameters"].setdefault(f"{staterrors[0][0]}[{bin_index}]", {})[
                    "fixed"
                ] = True


def _list_component_names(name: str, bin_count: int) -> list[str]:
    return [f"{name}[{index}]" for index in range(bin_count)]


def _create_gamma_constraint(kind: str, relative_error: float) -> dict[str, Any]:
    effective_count = max(relative_error, 1e-100) ** -2
    if kind == "normal":
        return {"type": kind, "observed": 1.0, "sigma": relative_error}
    return {"type": kind, "observed": effective_count, "scale": effective_count}
