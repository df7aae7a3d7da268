"""Shared support for format writers: errors, notes on omitted parts, and unique names."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

from specmodel._utils.findings import (
    MAX_FINDINGS,
    JsonPath,
    create_finding,
    format_names,
    format_pointer,
)
from specmodel.errors import Problem, SpecError
from specmodel.spec.base import as_tuple
from specmodel.spec.channels import Sample
from specmodel.spec.model import Spec
from specmodel.spec.modifiers.variations import HistoSys

PRUNE_TEMPLATES_HINT = (
    "prune it (a datacard's with --systematic autoMCStats, or write shape for shapeN)"
)


class UnsupportedFeatureError(Exception):
    """The target format cannot represent the feature that the message names."""


class ExportContext:
    """The state of one export. Errors are collected, then raised together by `finalize_notes`."""

    def __init__(self, spec: Spec, format_name: str, approximate: bool) -> None:
        self.spec, self.format_name, self.approximate = spec, format_name, approximate
        self.notes: list[str] = []
        self._problems: dict[str, Problem] = {}
        self._approximations: dict[str, dict[str, None]] = {}

    @contextmanager
    def collect_errors_at(self, *path: str | int) -> Iterator[None]:
        """Record an `UnsupportedFeatureError` raised in the block as an error at `path`."""
        try:
            yield
        except UnsupportedFeatureError as error:
            self.report_unsupported(path, str(error))

    def report_unsupported(self, path: JsonPath, feature: str) -> None:
        if len(self._problems) < MAX_FINDINGS:
            message = create_finding(
                "inexpressible", path, f"{self.format_name} cannot hold {feature}."
            ).message
            problem = Problem(
                "inexpressible", message, format_pointer(path), file=self.spec.source.file
            )
            self._problems.setdefault(f"{path[-1]} {feature}", problem)

    def report_approximation(self, path: JsonPath, feature: str, substitute: str) -> None:
        """Record that `substitute` replaces `feature`: an error unless `approximate` is set."""
        if self.approximate:
            self._approximations.setdefault(f"{substitute} for {feature}", {})[str(path[-1])] = None
        else:
            self.report_unsupported(path, f"{feature}; --approximate writes {substitute}")

    def report_omitted(self, **parts: object) -> None:
        """Add a note for each non-empty item of `parts`, and for parts that no format has."""
        spec = self.spec
        parts = {
            "analyses": spec.analyses,
            "results": spec.results,
            "hypotheses": spec.hypotheses,
            "metadata": spec.metadata,
            "priors": [name for name, parameter in spec.parameters.items() if parameter.prior],
            "groups": {
                parameter.group: None for parameter in spec.parameters.values() if parameter.group
            },
            "bin_labels": [name for name, channel in spec.channels.items() if channel.labels],
        } | parts
        self.notes += [
            f"left out {feature.replace('_', ' ')}: {format_names(names, 5)}"  # type: ignore[arg-type]
            for feature, names in parts.items()
            if names
        ]

    def finalize_notes(self) -> list[str]:
        """Raise SpecError if there are errors; otherwise return the notes."""
        if self._problems:
            raise SpecError(self._problems.values())
        changes = self._approximations.items()
        return [
            f"the likelihood changed, with {k}: {format_names(v, 5)}" for k, v in changes
        ] + self.notes

    def can_reach_floor(self, sample: Sample) -> bool:
        """Whether a yield of `sample` can fall below its floor within the parameter ranges."""
        if sample.floor is None:
            return False
        nominal: Any = as_tuple(sample.yields)
        lowest = nominal
        for key, modifier in sample.modifiers.items():
            if isinstance(modifier, HistoSys):
                parameter = self.spec.parameters.get(modifier.parameter or key)
                max_pull = min(max(map(abs, parameter.range)) if parameter else 1e100, 1e100)
                max_pull *= 3 if modifier.interpolation == "code2" else 1
                bins = zip(
                    lowest, nominal, as_tuple(modifier.hi), as_tuple(modifier.lo), strict=True
                )
                lowest = [
                    x - max_pull * max(abs(hi - mid), abs(lo - mid)) for x, mid, hi, lo in bins
                ]
        return min(lowest) < sample.floor


def make_unique_name(name: str, existing_names: Container[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `existing_names`."""
    candidate, number = name, 1
    while candidate in existing_names:
        candidate = f"{name}_{(number := number + 1)}"
    return candidate
