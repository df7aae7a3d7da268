"""Writes a binned channel as a `histfactory_dist` and its data."""

import math
from itertools import pairwise
from typing import Any

from specmodel._utils.findings import JsonPath, describe_path
from specmodel.expressions import parse_formula, quote
from specmodel.expressions.rate_interpolation import format_rate_factor
from specmodel.formats.export import PRUNE_TEMPLATES_HINT, UnsupportedFeatureError
from specmodel.formats.hs3.writer import Hs3Writer
from specmodel.spec.base import as_tuple
from specmodel.spec.channels import Channel, Sample
from specmodel.spec.parameters import NormalConstraint, Parameter

_CONSTRAINTS = {"normal": "Gauss", "poisson": "Poisson"}


def write_templates(writer: Hs3Writer, name: str, label: str, channel: Channel) -> tuple[str, str]:
    """Write `channel`, and return the names of its distribution and its data."""
    edges = channel.edges or range(channel.bin_count + 1)
    axis: dict[str, Any] = {
        "name": writer.allocate_name(f"obs_x_{label}"),
        "min": edges[0],
        "max": edges[-1],
    }
    is_regular = len({high - low for low, high in pairwise(edges)}) == 1
    axis |= {"nbins": channel.bin_count} if is_regular else {"edges": edges}
    templates = _TemplateChannelWriter(writer, name, label, channel, axis)
    samples = [templates.write_sample(key, sample) for key, sample in channel.samples.items()]
    for index, sample in enumerate(channel.samples.values()):
        writer.floored_samples += [[len(writer.lists["distributions"]), index]] * (
            sample.floor == 0
        )
    fields = {"axes": [axis], "samples": samples}
    if templates.staterror:
        fields["staterror"] = {"constraint_type": templates.staterror[1]}  # type: ignore[assignment]
    distribution = writer.add_object(
        "distributions", f"model_{label}", "histfactory_dist", **fields
    )
    if channel.blind or channel.observed is None:
        return distribution, ""
    contents = as_tuple(channel.observed)
    return distribution, writer.add_object(
        "data", f"obsData_{label}", "binned", axes=[axis], contents=contents
    )


class _TemplateChannelWriter:
    def __init__(
        self, writer: Hs3Writer, name: str, label: str, channel: Channel, axis: Any
    ) -> None:
        self.writer, self.name, self.label, self.channel, self.axis = (
            writer,
            name,
            label,
            channel,
            axis,
        )
        #: The parameter set and constraint type of the channel's only staterror.
        self.staterror: tuple[str, str] | None = None

    def write_sample(self, name: str, sample: Sample) -> dict[str, Any]:
        export, path = self.writer.export, ("channels", self.name, "samples", name)
        hs3_name = self.writer.get_name(name, "sample")
        yields, name_prefix = as_tuple(sample.yields), f"{self.label}_{hs3_name}"
        data: dict[str, Any] = {"contents": yields}
        modifiers = []
        if any(isinstance(bin_yield, str) for bin_yield in yields):
            data["contents"] = [1.0] * len(yields)
            modifiers.append(self._write_factor(yields, f"{name_prefix}_yield"))
        for key, modifier in sample.modifiers.items():
            with export.collect_errors_at(*(modifier_path := (*path, "modifiers", key))):
                modifiers += self._write_modifier(
                    modifier_path, key, modifier, data, f"{name_prefix}_{key}"
                )
        has_shifts = any(written_modifier["type"] == "histosys" for written_modifier in modifiers)
        if export.can_reach_floor(sample) and not (has_shifts and sample.floor == 0):
            export.report_approximation(path, "this floor", "ROOT's, 0 under a histosys")
        if has_shifts and sample.floor is None and min(data["contents"]) < 0:
            export.notes.append(
                f"ROOT will raise the negative yields of {describe_path(path)} to 0"
            )
        return {"name": hs3_name, "data": data, "modifiers": modifiers}

    def _write_factor(self, formulas: tuple[Any, ...], name_prefix: str) -> dict[str, Any]:
        """Return a modifier that multiplies each bin by its item of `formulas`."""
        writer, lone_name = self.writer, parse_formula(formulas[0]).get_bare_name()
        if len(set(formulas)) > 1:
            values = [
                writer.write_value(formula, f"{name_prefix}_{bin_index}")
                for bin_index, formula in enumerate(formulas)
            ]
            values = [
                v if isinstance(v, str) else writer.add_function(v, name_prefix) for v in values
            ]
            fields = {"axes": [self.axis], "variables": [self.axis["name"]], "parameters": values}
            writer.step_axes[self.axis["name"]] = self.axis
            return {
                "name": writer.add_object("functions", name_prefix, "step", **fields),
                "type": "custom",
            }
        if lone_name is not None and lone_name in writer.parameters:
            name = writer.get_parameter_name(lone_name)
            return {"name": name, "type": "normfactor", "parameter": name}
        return {"name": writer.add_function(formulas[0], name_prefix), "type": "custom"}

    def _write_modifier(
        self, path: JsonPath, key: str, modifier: Any, data: dict[str, Any], name_prefix: str
    ) -> list[Any]:
        writer, kind = self.writer, modifier.type
        name = getattr(modifier, "parameter", None) or key
        if kind in ("normfactor", "lumi", "formula") or (
            kind == "normsys" and modifier.interpolation == "combine"
        ):
            return [self._write_factor(as_tuple(format_factor(key, modifier)), name_prefix)]
        if kind in ("staterror", "shapesys", "shapefactor"):
            return [self._write_per_bin_modifier(name, modifier, data, name_prefix)]
        if kind == "renormalise":
            writer.export.report_approximation(path, "a renormalisation", "none")
            return []
        if kind == "normsys":
            fields = {
                "data": {"hi": modifier.hi, "lo": modifier.lo},
                "interpolation": int(modifier.interpolation[-1]),
            }
        elif kind == "histosys":
            if (modifier.interpolation, modifier.width) != ("code4p", 1):
                writer.export.report_approximation(
                    path, "this histosys's interpolation, which ROOT would ignore", "code4p"
                )
            fields = {
                "data": {
                    side: {"contents": as_tuple(getattr(modifier, side))} for side in ("hi", "lo")
                }
            }
        else:
            raise UnsupportedFeatureError(f"a {kind} modifier; {PRUNE_TEMPLATES_HINT}")
        identity = {
            "name": writer.get_name(key, f"{kind} modifier")
            if key == name
            else writer.allocate_name(key, name_prefix),
            "type": kind,
        }
        return [
            identity
            | {
                "parameter": writer.get_parameter_name(name),
                "constraint_name": writer.write_constraint(name),
            }
            | fields
        ]

    def _write_per_bin_modifier(
        self, name: str, modifier: Any, data: dict[str, Any], name_prefix: str
    ) -> dict[str, Any]:
        writer = self.writer
        components = writer.components[self.name, name]
        parameters = [writer.parameters[parameter] for parameter in components]
        widths = list(map(_get_unit_centered_width, parameters))
        kinds = {parameter.measurement and parameter.measurement.type for parameter in parameters}
        if modifier.type == "shapefactor" or None in widths or len(kinds) > 1:
            return self._write_factor(tuple(map(quote, components)), name_prefix)
        constraint = _CONSTRAINTS[kinds.pop()]  # type: ignore[index]
        writer.constraint_names |= dict.fromkeys(components, "")
        entry = {
            "name": writer.get_name(name, "set"),
            "parameters": list(map(writer.get_parameter_name, components)),
            "constraint": constraint,
        }
        has_explicit_constraint = any(
            getattr(writer.export.spec.parameters.get(n), "constraint", None) for n in components
        )
        if (
            modifier.type == "staterror"
            and not has_explicit_constraint
            and self.staterror in (None, (name, constraint))
        ):
            self.staterror, data["errors"] = (name, constraint), as_tuple(modifier.errors)
            return {"type": "staterror"} | entry
        return {"type": "shapesys"} | entry | {"data": {"vals": widths}}


def _get_unit_centered_width(parameter: Parameter) -> float | None:
    """Return the constraint's width if it is centered on 1, as ROOT requires, else None."""
    constraint = parameter.measurement
    if constraint is None or constraint.center != 1:
        return None
    return (
        constraint.sigma
        if isinstance(constraint, NormalConstraint)
        else 1 / math.sqrt(constraint.scale)
    )


def format_factor(key: str, modifier: Any) -> Any:
    """Return the multiplicative effect of `modifier` as a formula."""
    if modifier.type == "formula":
        return modifier.formula
    name = quote(getattr(modifier, "parameter", None) or key)
    if modifier.type == "normsys":
        return format_rate_factor(name, modifier.hi, modifier.lo, modifier.interpolation)
    if modifier.type not in ("normfactor", "lumi"):
        raise UnsupportedFeatureError(f"a {modifier.type} on a density")
    return name
