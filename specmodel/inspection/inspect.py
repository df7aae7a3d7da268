"""A summary of a model, from its spec alone."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from specmodel.inspection.notation import (
    format_constraint_term,
    format_likelihood,
    format_truncated_list,
)
from specmodel.loading.load import resolve_spec
from specmodel.results import Result, Table, create_provenance
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.channels import Channel
from specmodel.spec.digest import digest
from specmodel.spec.input_types import SpecSource
from specmodel.spec.parameters import Parameter

MAX_TABLE_PARAMETERS = 30


@dataclass(frozen=True)
class ChannelSummary:
    """`bins` is None for an unbinned channel, and the total `observed` for a blind one."""

    bins: int | None
    observed: float | None
    samples: tuple[str, ...]


@dataclass(frozen=True)
class ParameterSummary:
    value: float
    min: float | None
    max: float | None
    fixed: bool
    constraint: str | None


@dataclass(frozen=True, kw_only=True)
class Summary(Result):
    """`modifiers` counts the uses of each type; `likelihood` is the formula, line by line."""

    name: str | None
    description: str | None
    digest: str
    poi: tuple[str, ...]
    channels: Mapping[str, ChannelSummary]
    parameters: Mapping[str, ParameterSummary]
    modifiers: Mapping[str, int]
    hypotheses: tuple[str, ...]
    analyses: Mapping[str, str]
    likelihood: tuple[str, ...]

    def tables(self) -> list[Table]:
        free_count = sum(not parameter.fixed for parameter in self.parameters.values())
        overview = {
            "name": self.name,
            "description": self.description,
            "digest": self.digest,
            "poi": ", ".join(self.poi),
            "parameters": f"{len(self.parameters)}, of which {free_count} float",
            "modifiers": ", ".join(
                f"{use_count} {kind}" for kind, use_count in self.modifiers.items()
            ),
            "hypotheses": ", ".join(self.hypotheses),
            "analyses": ", ".join(f"{name} ({kind})" for name, kind in self.analyses.items()),
        }
        channels = [
            (
                name,
                c.bins,
                "blind" if c.observed is None else c.observed,
                format_truncated_list(c.samples, 8),
            )
            for name, c in self.channels.items()
        ]
        return [
            Table("", ("", ""), [row for row in overview.items() if row[1]]),
            Table("", ("channel", "bins", "observed", "samples"), channels),
            self._build_parameter_table(),
            Table("", ("",), [(line,) for line in self.likelihood]),
        ]

    def _build_parameter_table(self) -> Table:
        ranked = sorted(
            self.parameters.items(),
            key=lambda entry: (entry[0] not in self.poi, entry[1].constraint is not None),
        )
        rows: list[Any] = [
            (name, p.value, p.min, p.max, p.fixed, p.constraint)
            for name, p in ranked[:MAX_TABLE_PARAMETERS]
        ]
        if omitted_count := len(ranked) - len(rows):
            rows.append((f"{omitted_count} more; --json lists all", *[""] * 5))
        return Table("", ("parameter", "value", "min", "max", "fixed", "constraint"), rows)


def inspect(source: SpecSource, /) -> Summary:
    """Summarise a spec or a file: channels, parameters, and the likelihood as a formula.

    Args:
        source: A spec, or a path or dict in any format that `load` reads.
    """
    spec = resolve_spec(source)
    parameters = {**spec.parameters, **build_bin_parameters(spec).parameters}
    modifiers = Counter(
        modifier.type
        for channel in spec.channels.values()
        for sample in channel.samples.values()
        for modifier in sample.modifiers.values()
    )
    return Summary(
        name=spec.name,
        description=spec.description,
        digest=digest(spec),
        poi=spec.poi,
        channels={name: _summarize_channel(channel) for name, channel in spec.channels.items()},
        parameters={
            name: _summarize_parameter(parameter) for name, parameter in parameters.items()
        },
        modifiers=dict(modifiers.most_common()),
        hypotheses=tuple(spec.hypotheses),
        analyses={name: entry.type for name, entry in spec.analyses.items()},
        likelihood=tuple(format_likelihood(spec, parameters)),
        warnings=spec.source.warnings,
        provenance=create_provenance("inspect", lambda: digest(spec)),
    )


def _summarize_channel(channel: Channel) -> ChannelSummary:
    total = None if (counts := channel.counts) is None else sum(counts)
    return ChannelSummary(
        None if channel.is_unbinned else channel.bin_count, total, tuple(channel.samples)
    )


def _summarize_parameter(parameter: Parameter) -> ParameterSummary:
    constraint = parameter.measurement and format_constraint_term(parameter.measurement, "x")
    return ParameterSummary(
        parameter.start, parameter.min, parameter.max, parameter.fixed, constraint or None
    )
