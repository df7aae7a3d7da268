"""Base classes of modifiers, and the effects on a sample that the compiler can lower.

yield in a bin = (product of factors) * (nominal + sum of shifts)
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from pydantic import Field

from specmodel.expressions.interpolation import InterpolationScheme as InterpolationScheme
from specmodel.spec.base import Name, Node


class Effects(Protocol):
    """The operations on one sample. Numbers and formulas are given as in the spec."""

    def scale(self, factor: str | float) -> None:
        """Multiply every bin by one formula."""

    def scale_bins(self, factors: Sequence[str | float]) -> None:
        """Multiply each bin by its own formula."""

    def scale_by_bin_parameters(self, name: str) -> None:
        """Multiply each bin by its component of a per-bin parameter."""

    def vary_rate(
        self, parameter: str, hi: float, lo: float, curve: InterpolationScheme | None
    ) -> None:
        """A factor of `hi` at +1 and `lo` at -1, whose logarithm follows the curve.

        Without a curve, a sixth-order polynomial joins hi**a to lo**-a between -1 and 1.
        """

    def vary_shape(
        self, parameter: str, hi: Sequence[float], lo: Sequence[float], curve: InterpolationScheme
    ) -> None:
        """A shift that takes the nominal yields to `hi` at +1 and to `lo` at -1."""

    def vary_bins(
        self, parameter: str, hi: Sequence[float], lo: Sequence[float], curve: InterpolationScheme
    ) -> None:
        """`vary_rate` with each bin's own factors."""

    def keep_total(self) -> None:
        """Rescale to undo the change of the total by shifts, the floor and `vary_bins`."""

    def scale_by_errors(self, errors: Mapping[str, Sequence[float]]) -> None:
        """Multiply each bin by samples' errors, times their overall factors, in quadrature."""


class BaseModifier(Node):
    def apply(self, name: str, sample: Effects) -> None:
        """State the effects of this modifier, which the sample lists under `name`."""
        raise NotImplementedError


class ParameterModifier(BaseModifier):
    """A modifier that one parameter drives."""

    parameter: Name | None = Field(
        None, description="The parameter's name, if it is not the modifier's own."
    )
