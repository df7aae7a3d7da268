"""Collects the effects of a sample's modifiers, and turns its variations into coefficients."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel.compiler.tape import Product, TapeBuilder
from specmodel.expressions.interpolation import InterpolationScheme
from specmodel.expressions.rate_interpolation import compute_code4_coefficients


class Coefficients(NamedTuple):
    """Variations with one curve. The last axis of `planes` runs over `parameters`."""

    curve: InterpolationScheme | None
    parameters: Ints
    planes: Floats


class SampleBuilder:
    """The compiler's implementation of the `Effects` protocol."""

    def __init__(
        self, tape: TapeBuilder, yields: Sequence[Product], bin_names: Mapping[str, list[str]]
    ) -> None:
        self.tape = tape
        self.bin_names = bin_names
        self.nominal = np.array([cell.constant for cell in yields])
        self.floor = -np.inf
        self.constant_factors = np.ones(len(yields))
        self.factors: list[int] = []
        self.cell_factors = [list(cell.nodes) for cell in yields]
        self.overall_factor = Product(1.0)  # the factors that act on every bin
        self.keeps_total = False
        self.errors: list[Mapping[str, Sequence[float]]] = []
        self.bin_variations: dict[InterpolationScheme, list[Any]] = defaultdict(list)
        self._rates: dict[InterpolationScheme | None, list[Any]] = defaultdict(list)
        self._shapes: dict[InterpolationScheme, list[Any]] = defaultdict(list)

    def scale(self, factor: str | float) -> None:
        self.scale_all(self.tape.lower_formula(factor))

    def scale_all(self, product: Product) -> None:
        self.constant_factors *= product.constant
        self.factors += product.nodes
        self.overall_factor = Product(
            self.overall_factor.constant * product.constant, tuple(self.factors)
        )

    def scale_bins(self, factors: Sequence[str | float]) -> None:
        for row, factor in enumerate(factors):
            self.scale_bin(row, self.tape.lower_formula(factor))

    def scale_bin(self, row: int, product: Product) -> None:
        self.constant_factors[row] *= product.constant
        self.cell_factors[row] += product.nodes

    def scale_by_bin_parameters(self, name: str) -> None:
        for factors, component in zip(self.cell_factors, self.bin_names[name], strict=True):
            factors.append(self.tape.index[component])

    def vary_rate(
        self, parameter: str, hi: float, lo: float, curve: InterpolationScheme | None
    ) -> None:
        if hi != 1.0 or lo != 1.0:
            self._rates[curve].append((self.tape.index[parameter], hi, lo))

    def vary_shape(
        self, parameter: str, hi: Sequence[float], lo: Sequence[float], curve: InterpolationScheme
    ) -> None:
        self._shapes[curve].append((self.tape.index[parameter], hi, lo))

    def vary_bins(
        self, parameter: str, hi: Sequence[float], lo: Sequence[float], curve: InterpolationScheme
    ) -> None:
        self.bin_variations[curve].append((self.tape.index[parameter], hi, lo))

    def keep_total(self) -> None:
        self.keeps_total = True

    def scale_by_errors(self, errors: Mapping[str, Sequence[float]]) -> None:
        self.errors.append(errors)

    def fold_constants(self) -> Floats:
        """Return the constants to fold into the coefficients. With a floor they become nodes."""
        if self.floor == -np.inf:
            return self.constant_factors
        for factors, constant in zip(
            self.cell_factors, self.constant_factors.tolist(), strict=True
        ):
            if constant != 1.0:
                factors.append(self.tape.add_product_node(Product(constant)))
        return np.ones_like(self.constant_factors)

    def iter_rate_coefficients(self) -> Iterator[Coefficients]:
        for curve, entries in self._rates.items():
            for group in _split_repeated_parameters(entries):
                parameters, hi, lo = map(np.array, zip(*group, strict=True))
                log_hi, log_lo = np.log(hi), np.log(lo)
                planes = [(log_hi - log_lo) / 2, (log_hi + log_lo) / 2, (hi + lo) / 2 - 1]
                if curve is None:
                    planes += list(compute_code4_coefficients(hi, lo))
                yield Coefficients(curve, parameters, np.array(planes))

    def iter_shape_coefficients(self, constant_factors: Floats) -> Iterator[Coefficients]:
        for curve, entries in self._shapes.items():
            for group in _split_repeated_parameters(entries):
                parameters, hi, lo = map(np.array, zip(*group, strict=True))
                up, down = (
                    (hi - self.nominal) * constant_factors,
                    (lo - self.nominal) * constant_factors,
                )
                has_effect = (up != 0).any(axis=1) | (down != 0).any(axis=1)
                if has_effect.any():
                    yield Coefficients(
                        curve,
                        parameters[has_effect],
                        _split_odd_even(up[has_effect], down[has_effect]),
                    )

    def iter_bin_rate_coefficients(self) -> Iterator[Coefficients]:
        """Yield the coefficients of the shifts of each bin's logarithm."""
        for curve, entries in self.bin_variations.items():
            parameters, hi, lo = map(np.array, zip(*entries, strict=True))
            yield Coefficients(curve, parameters, _split_odd_even(np.log(hi), np.log(lo)))


def _split_odd_even(up: Floats, down: Floats) -> Floats:
    """Convert (parameter, bin) shifts at +1 and -1 to an odd and an even plane for each bin."""
    return (np.stack([(up - down).T, (up + down).T], axis=1) / 2).reshape(-1, len(up))


def _split_repeated_parameters(entries: list[Any]) -> list[list[Any]]:
    """Split `entries` into groups in which each parameter occurs at most once."""
    if len({entry[0] for entry in entries}) == len(entries):
        return [entries]
    groups: dict[int, list[Any]] = defaultdict(list)
    occurrence_counts: dict[int, int] = defaultdict(int)
    for entry in entries:
        groups[occurrence_counts[entry[0]]].append(entry)
        occurrence_counts[entry[0]] += 1
    return list(groups.values())
