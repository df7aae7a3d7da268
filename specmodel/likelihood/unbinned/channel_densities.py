"""Ties a channel's densities to the parameters of its likelihood."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.unbinned.binning import MAX_RULE_ERROR, BinRule
from specmodel.likelihood.unbinned.diagnostics import find_density_problem
from specmodel.likelihood.unbinned.model import DensityModel
from specmodel.likelihood.unbinned.spectrum import Spectrum


class ChannelDensities(NamedTuple):
    model: DensityModel
    arguments: tuple[tuple[float, tuple[int, ...]], ...]  # (coefficient, main tape nodes)
    rule: BinRule | None  # if the channel is binned

    def create_spectrum(self, yields: Mapping[str, float], node_values: Floats) -> Spectrum:
        values = [
            coefficient * math.prod(node_values[list(nodes)].tolist())
            for coefficient, nodes in self.arguments
        ]
        return Spectrum(self.model, np.array([*map(yields.get, self.model.samples), *values]))

    def find_problem(self, spectrum: Spectrum, edges: Sequence[float] | None) -> str | None:
        """Return a message if a density is invalid or its bin integrals are inaccurate."""
        problem = find_density_problem(spectrum, check_total=self.rule is None)
        if (
            not problem
            and self.rule
            and not self.rule.estimate_error(spectrum, np.array(edges)) < MAX_RULE_ERROR
        ):
            return (
                f"a density of channel {self.model.channel!r} changes too sharply within a bin to "
                "be integrated. Use start values at which it is narrowest, use finer bins, or a "
                "built-in density."
            )
        return problem
