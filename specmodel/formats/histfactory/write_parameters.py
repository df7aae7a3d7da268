"""Writes the parameter settings of a workspace.

In HistFactory the modifier type determines the constraint, so each parameter is given the
modifier type that has its constraint.
"""

import math
from collections import defaultdict
from typing import Any

from specmodel._utils.findings import format_names, format_repr
from specmodel.formats.export import ExportContext, UnsupportedFeatureError, make_unique_name
from specmodel.formats.histfactory.products import ProductTerms
from specmodel.formats.histfactory.write_channels import ChannelWriter, WrittenModifier
from specmodel.spec.bin_parameters import MIN_BIN_FACTOR
from specmodel.spec.parameters import NormalConstraint, Parameter, PoissonConstraint

#: pyhf's default upper bound of a factor.
DEFAULT_UPPER_BOUND = 10.0
#: An unbounded parameter is given bounds this many constraint widths from its center.
OPEN_RANGE_SIGMAS = 10.0


class ParameterWriter:
    def __init__(self, export: ExportContext, channels: ChannelWriter) -> None:
        self.export, self.channels = export, channels
        self.entries: list[dict[str, Any]] = []
        #: The workspace name of each native scalar parameter.
        self.workspace_names: dict[str, str] = {}
        self.exported_parameters: set[str] = set()
        self._newly_bounded: dict[str, None] = {}
        for name, uses in list(channels.uses.items()):
            with export.collect_errors_at("parameters", name):
                if name in channels.parameters:
                    self._write_scalar_parameter(name, channels.parameters[name], uses)
                else:
                    self._write_per_bin_parameters(name, uses)
        if self._newly_bounded:
            note = (
                "gave wide bounds to parameters with an open range: "
                f"{format_names(self._newly_bounded, 5)}"
            )
            export.notes.append(note)

    def _write_scalar_parameter(
        self, name: str, parameter: Parameter, uses: list[WrittenModifier]
    ) -> None:
        kinds, measurement = {use.modifier["type"] for use in uses}, parameter.measurement
        if any(name in names for names in self.channels.components.values() if "[" in name):
            raise UnsupportedFeatureError("one bin's parameter used on its own")
        self.exported_parameters.add(name)
        entry: dict[str, Any] = {"name": name}
        if "normfactor" not in kinds:
            is_unit = isinstance(measurement, NormalConstraint) and measurement.sigma == 1
            if not (is_unit or parameter.fixed):
                raise UnsupportedFeatureError(
                    "a systematic whose constraint is not a normal of width 1"
                )
            if not is_unit:
                note = f"{format_repr(name)} is fixed, and gets a normal constraint of width 1"
                self.export.notes.append(note)
            entry |= {"auxdata": [measurement.center]} if measurement and measurement.center else {}
            entry |= self._build_range_settings(name, [parameter], [0.0], (0.0, -5.0, 5.0))
        elif len(kinds) > 1:
            raise UnsupportedFeatureError("a parameter that is both a factor and a systematic")
        elif isinstance(measurement, NormalConstraint):
            entry = self._write_constrained_factor(name, parameter, measurement, uses)
        else:
            if measurement:
                mean: ProductTerms = {(name,): measurement.scale}
                self.channels.add_counting_channel(
                    f"{name}_constraint", [measurement.observed], [mean]
                )
            upper_bound = min(self._estimate_upper_bounds(self.channels.uses[name]))
            entry |= self._build_range_settings(
                name, [parameter], [upper_bound], (1.0, 0.0, DEFAULT_UPPER_BOUND)
            )
        self.workspace_names[name] = entry["name"]
        self._add_entry(entry | ({"fixed": True} if parameter.fixed else {}))

    def _write_constrained_factor(
        self,
        name: str,
        parameter: Parameter,
        measurement: NormalConstraint,
        uses: list[WrittenModifier],
    ) -> dict[str, Any]:
        """Write a factor with a normal constraint as `lumi` or a one-bin staterror."""
        is_single_bin = len({use.channel for use in uses}) == len(uses[0].sample["data"]) == 1
        entry = {"name": name, "auxdata": [measurement.observed], "sigmas": [measurement.sigma]}
        if name != "lumi" and is_single_bin and sum(use.sample["data"][0] for use in uses) > 0:
            for use in uses:
                use.modifier.update(
                    type="staterror", data=[measurement.sigma * abs(use.sample["data"][0])]
                )
        elif name == "lumi" or "lumi" not in {*self.channels.uses, *self.workspace_names.values()}:
            entry["name"] = "lumi"
            self.export.notes += [f"renamed {format_repr(name)} to 'lumi'"] * (name != "lumi")
            for use in uses:
                use.modifier.update(name="lumi", type="lumi")
        else:
            raise UnsupportedFeatureError(
                "a second factor with a normal constraint; make it a normsys"
            )
        return entry | self._build_range_settings(name, [parameter], [0.0], None)

    def _write_per_bin_parameters(self, name: str, uses: list[WrittenModifier]) -> None:
        by_channel: dict[str, list[WrittenModifier]] = defaultdict(list)
        for use in sorted(uses, key=lambda use: use.channel):
            by_channel[use.channel].append(use)
        components = {channel: self.channels.components[channel, name] for channel in by_channel}
        self.exported_parameters.update(*components.values())
        parameters = {
            n: self.channels.parameters[n] for names in components.values() for n in names
        }
        if len(parameters) == 1:
            self.workspace_names |= dict.fromkeys(parameters, name)
        floating = [
            parameter for parameter in parameters.values() if not parameter.fixed
        ] or parameters.values()
        kinds = {
            parameter.measurement.type if parameter.measurement else None for parameter in floating
        }
        is_shared = len(parameters) < sum(map(len, components.values()))
        if len(kinds) > 1 or (is_shared and "normal" in kinds):
            raise UnsupportedFeatureError("the constraints that these bins' factors have")
        sample_name_sets = {
            frozenset(use.sample["name"] for use in group) for group in by_channel.values()
        }
        # pyhf joins a staterror's channels only if they have the same samples.
        if (
            is_shared
            or (kinds == {"normal"} and len(sample_name_sets) == 1)
            or len(by_channel) == 1
        ):
            self._write_parameter_set(
                name, list(parameters.values()), list(by_channel.values()), *kinds
            )
            return
        self.export.notes.append(f"split {format_repr(name)} by channel")
        for channel, channel_uses in by_channel.items():
            set_name = make_unique_name(f"{name}_{channel}", self.channels.uses)
            self._write_parameter_set(
                set_name, [parameters[n] for n in components[channel]], [channel_uses], *kinds
            )

    def _write_parameter_set(
        self,
        name: str,
        parameters: list[Parameter],
        channels: list[list[WrittenModifier]],
        constraint: str | None,
    ) -> None:
        uses = [use for channel_uses in channels for use in channel_uses]
        kind = {"normal": "staterror", "poisson": "shapesys", None: "shapefactor"}[constraint]
        if kind == "shapesys" and uses[1:]:
            kind = "shapefactor"
        for use in uses:
            use.modifier.update(name=name, type=kind)
        entry: dict[str, Any] = {"name": name}
        fixed, fixed_by_default = (
            [parameter.fixed for parameter in parameters],
            [False] * len(parameters),
        )
        default = (1.0, 0.0 if kind == "shapefactor" else MIN_BIN_FACTOR, DEFAULT_UPPER_BOUND)
        if kind == "shapefactor":
            for use in uses:
                use.modifier["data"] = None
            if constraint:
                self._add_poisson_channel(name, parameters)
            bin_count = len(parameters)
            upper_bounds = [
                min(self._estimate_upper_bounds(uses)[bin_index::bin_count])
                for bin_index in range(bin_count)
            ]
            entry |= self._build_range_settings(name, parameters, upper_bounds, default)
        else:
            relative_errors = self._complete_errors(parameters, channels)
            fixed_by_default = [not error for error in relative_errors]
            entry |= _build_constraint_settings(
                kind, parameters, [error or 1.0 for error in relative_errors]
            )
            entry |= self._build_range_settings(
                name, parameters, [DEFAULT_UPPER_BOUND] * len(fixed), default
            )
        if fixed != fixed_by_default and len(set(fixed)) > 1:
            # A set is fixed as a whole, so single bins are fixed through equal bounds.
            bounds = entry.get("bounds") or [[default[1], DEFAULT_UPPER_BOUND]] * len(fixed)
            pairs = zip(parameters, bounds, strict=True)
            entry["bounds"] = [
                [parameter.start] * 2 if parameter.fixed else bin_bounds
                for parameter, bin_bounds in pairs
            ]
        self._add_entry(entry | ({"fixed": all(fixed)} if fixed != fixed_by_default else {}))

    def _add_poisson_channel(self, name: str, parameters: list[Parameter]) -> None:
        """Write the Poisson constraints of factors that samples share as an extra channel."""
        constraints = [
            p.measurement if isinstance(p.measurement, PoissonConstraint) else None
            for p in parameters
        ]
        observed = [constraint.observed if constraint else 1.0 for constraint in constraints]
        means = [{(): constraint.scale if constraint else 1.0} for constraint in constraints]
        channel = self.channels.add_counting_channel(f"{name}_constraint", observed, means)  # type: ignore[arg-type]
        modifier = {"name": name, "type": "shapefactor", "data": None}
        self.channels.samples[channel][0]["modifiers"].append(modifier)

    def _complete_errors(
        self, parameters: list[Parameter], channels: list[list[WrittenModifier]]
    ) -> list[float]:
        """Fill in missing modifier errors; return the relative errors that pyhf derives."""
        relative_errors: list[float] = []
        for uses in channels:
            channel_parameters = parameters[len(relative_errors) :]
            totals = list(map(sum, zip(*(use.sample["data"] for use in uses), strict=True)))
            if uses[0].modifier["data"] is None:
                widths = [p.measurement.width if p.measurement else 0.0 for p in channel_parameters]
                for use in uses:
                    is_first = use is uses[0]
                    use.modifier["data"] = [
                        is_first * w * abs(t) for w, t in zip(widths, totals, strict=False)
                    ]
            for bin_index, total in enumerate(totals):
                error = math.hypot(*(use.modifier["data"][bin_index] for use in uses))
                relative_errors.append(error / total if total > 0 else 0.0)
        return relative_errors

    def _estimate_upper_bounds(self, uses: list[WrittenModifier]) -> list[float]:
        """Return, for each use and bin, a factor at which the yield far exceeds the count."""
        return [
            (count + 5 * math.sqrt(count) + 5) / nominal if nominal > 0 else math.inf
            for use in uses
            for nominal, count in zip(
                use.sample["data"], self.channels.observed[use.channel], strict=True
            )
        ]

    def _build_range_settings(
        self,
        name: str,
        parameters: list[Parameter],
        upper_bounds: list[float],
        default: tuple[float, float, float] | None,
    ) -> dict[str, Any]:
        """Return `inits` and `bounds` where they differ from `default` (start, min, max)."""
        initial_values, bounds = [candidate.start for candidate in parameters], []
        for parameter, upper_bound in zip(parameters, upper_bounds, strict=True):
            (lower, upper), measurement = parameter.range, parameter.measurement
            bound_magnitude = (
                abs(measurement.center) + OPEN_RANGE_SIGMAS * measurement.width
                if measurement and not parameter.fixed
                else 0.0
            )
            bound_magnitude = max(
                bound_magnitude,
                upper_bound if math.isfinite(upper_bound) else 0.0,
                2 * abs(parameter.start),
                1.0,
            )
            bound_magnitude = (
                DEFAULT_UPPER_BOUND
                if bound_magnitude <= DEFAULT_UPPER_BOUND
                else 10.0 ** math.ceil(math.log10(bound_magnitude))
            )
            bounds.append(
                [
                    -bound_magnitude if lower == -math.inf else lower,
                    bound_magnitude if upper == math.inf else upper,
                ]
            )
        entry: dict[str, Any] = {}
        if default is None or set(initial_values) != {default[0]}:
            entry["inits"] = initial_values
        has_declared_maximum = (
            default
            and default[2] == DEFAULT_UPPER_BOUND
            and any(p.max is not None for p in parameters)
        )
        if (
            default is None
            or has_declared_maximum
            or any(bound_pair != list(default[1:]) for bound_pair in bounds)
        ):
            entry["bounds"] = bounds
            if any(
                None in (candidate.min, candidate.max) and not candidate.fixed
                for candidate in parameters
            ):
                self._newly_bounded[name] = None
        return entry

    def _add_entry(self, entry: dict[str, Any]) -> None:
        self.entries += [entry] * (len(entry) > 1)


def _build_constraint_settings(
    kind: str, parameters: list[Parameter], relative_errors: list[float]
) -> dict[str, Any]:
    """Return the constraint settings that differ from those that `relative_errors` implies."""
    counts = [error**-2 for error in relative_errors]
    implied = {"auxdata": ("observed", counts), "factors": ("scale", counts)}
    if kind == "staterror":
        implied = {
            "auxdata": ("observed", [1.0] * len(counts)),
            "sigmas": ("sigma", relative_errors),
        }
    constraint_class = NormalConstraint if kind == "staterror" else PoissonConstraint
    entry = {}
    for key, (field, defaults) in implied.items():
        required_values = [
            getattr(parameter.measurement, field)
            if isinstance(parameter.measurement, constraint_class)
            else default
            for parameter, default in zip(parameters, defaults, strict=True)
        ]
        if not all(
            math.isclose(*pair, rel_tol=1e-13)
            for pair in zip(required_values, defaults, strict=True)
        ):
            entry[key] = required_values
    return entry
