"""Fixed quadrature rules for densities that are integrated over bins and have no closed form."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel.likelihood.unbinned.model import CompiledComponent
from specmodel.likelihood.unbinned.spectrum import Spectrum

MAX_RULE_ERROR = 1e-5  # summed over bins, as a fraction of the yield


class BinRule(NamedTuple):
    bins: Ints  # of each point
    points: Floats
    weights: Floats

    def estimate_error(self, spectrum: Spectrum, edges: Floats) -> float:
        """Return the largest difference from adaptive integration over all components."""
        return self.estimate_bin_errors(spectrum, edges).sum(axis=1).max(initial=0.0)

    def estimate_bin_errors(self, spectrum: Spectrum, edges: Floats) -> Floats:
        """Return the absolute differences from adaptive integration, by component and bin."""
        errors = []
        for component in _iter_numerical_components(
            [sample.component for sample in spectrum.model.samples.values()]
        ):
            values = spectrum.evaluate_program(component.program, self.points[None])
            sums = np.bincount(self.bins, self.weights * values)
            errors.append(np.abs(sums - spectrum.project_component(component, 0, edges)))
        return np.reshape(errors, (len(errors), len(edges) - 1))


def _iter_numerical_components(
    components: Sequence[CompiledComponent],
) -> Iterator[CompiledComponent]:
    for component in components:
        yield from (
            _iter_numerical_components(component.children)
            if component.children
            else [component] * (component.curve is None)
        )
