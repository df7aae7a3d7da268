"""Lowers to the tape the effects that couple a sample's bins, or the samples of a channel."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.compiler.samples import Coefficients, SampleBuilder
from specmodel.compiler.tape import Product, TapeBuilder
from specmodel.expressions import OPERATIONS, parse_formula
from specmodel.expressions.interpolation import EVEN_FORMULAS, InterpolationScheme

Range = tuple[float, float]

#: A sum of shifts that is this much smaller than its terms is zero.
ROUNDING_TOLERANCE = 1e-13


def lower_joint_effects(
    tape: TapeBuilder, samples: Mapping[str, SampleBuilder], ranges: Sequence[Range]
) -> None:
    """Lower those effects to factors of `samples`. `ranges` has the range of each parameter."""
    if not any(
        sample.errors or sample.keeps_total or sample.bin_variations for sample in samples.values()
    ):
        return
    arithmetic = _TapeArithmetic(tape)
    get_normalization = cache(lambda name: _lower_normalization(arithmetic, samples[name]))
    for sample in samples.values():
        for errors in sample.errors:
            with arithmetic.suppress_restarts():
                scaled = [
                    (get_normalization(name), values) for name, values in sorted(errors.items())
                ]
                _scale_by_errors(arithmetic, sample, scaled)
    for sample in samples.values():
        factors = _apply_bin_variations(arithmetic, sample)
        if sample.keeps_total:
            with arithmetic.suppress_restarts():
                _preserve_total(arithmetic, sample, factors, ranges)


class _TapeArithmetic:
    def __init__(self, tape: TapeBuilder) -> None:
        self.tape = tape
        self.get_even_function = cache(self._lower_even_function)

    @contextmanager
    def suppress_restarts(self) -> Iterator[None]:
        """Do not mark parameters as nonlinear: for small corrections that add no local minima."""
        previous_nonlinear = set(self.tape.nonlinear)
        yield
        self.tape.nonlinear = previous_nonlinear

    def apply_operation(self, operation: str, *operands: Product) -> Product:
        return self.tape.apply_operation(OPERATIONS[operation], *operands)

    def collapse_product(self, product: Product) -> Product:
        """Return `product` with at most one node, so that it can be reused cheaply."""
        return Product(1.0, (self.tape.add_product_node(product),)) if product.nodes else product

    def lower_formula(self, text: str, **values: Product) -> Product:
        return self.collapse_product(
            parse_formula(text).fold_tree(Product, values.__getitem__, self.tape.apply_operation)
        )

    def sum_terms(self, terms: Iterable[Product]) -> Product:
        """Sum pairwise, since each node stores a derivative for every parameter it depends on."""
        level = [term for term in terms if term.constant] or [Product(0.0)]
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            level = [self.apply_operation("add", *pair) for pair in pairs] + level[
                len(level) & ~1 :
            ]
        return level[0]

    def clip_parameter(self, parameter: int, width: float) -> Product:
        return self.lower_formula(
            "max(-1, min(1, a / w))", a=Product(1.0, (parameter,)), w=Product(width)
        )

    def _lower_even_function(self, parameter: int, curve: InterpolationScheme) -> Product:
        a, c = Product(1.0, (parameter,)), self.clip_parameter(parameter, curve.width)
        return self.lower_formula(EVEN_FORMULAS[curve.shape], a=a, c=c, w=Product(curve.width))

    def iter_shift_terms(
        self, parameter: int, curve: InterpolationScheme, odd: float, even: float
    ) -> Iterator[Product]:
        yield Product(odd, (parameter,))
        if even:
            yield Product(even, self.get_even_function(parameter, curve).nodes)

    def sum_shifts(self, variations: Iterable[Coefficients], rows: Sequence[int]) -> Product:
        """The sum of the variations over some rows."""
        terms: list[Product] = []
        for curve, parameters, planes in variations:
            selected = planes.reshape(-1, 2, len(parameters))[list(rows)]
            sums = selected.sum(axis=0)
            odd, even = np.where(
                np.abs(sums) > ROUNDING_TOLERANCE * np.abs(selected).sum(axis=(0, 1)), sums, 0
            )
            for coefficients in zip(parameters.tolist(), odd.tolist(), even.tolist(), strict=True):
                terms += self.iter_shift_terms(coefficients[0], curve, *coefficients[1:])  # type: ignore[arg-type]
        return self.sum_terms(terms)


def _lower_normalization(arithmetic: _TapeArithmetic, sample: SampleBuilder) -> Product:
    """The product of the factors that act on every bin."""
    normalization, exponents = sample.overall_factor, []
    for curve, parameters, planes in sample.iter_rate_coefficients():
        if curve is not None:
            exponents.append(
                arithmetic.sum_shifts([Coefficients(curve, parameters, planes[:2])], [0])
            )
            continue
        for parameter, (odd, even, _, *powers) in zip(
            parameters.tolist(), planes.T.tolist(), strict=True
        ):
            clipped, polynomial = arithmetic.clip_parameter(parameter, 1.0), Product(0.0)
            for power in [*reversed(powers), 1.0]:
                polynomial = arithmetic.lower_formula(
                    "k + c * p", k=Product(power), c=clipped, p=polynomial
                )
            terms = {"a": Product(1.0, (parameter,)), "o": Product(odd), "e": Product(even)}
            exponents.append(arithmetic.lower_formula("(a - c) * (o + c * e)", c=clipped, **terms))
            normalization = arithmetic.apply_operation("mul", normalization, polynomial)
    return arithmetic.collapse_product(
        arithmetic.apply_operation(
            "mul", normalization, arithmetic.apply_operation("exp", arithmetic.sum_terms(exponents))
        )
    )


def _scale_by_errors(
    arithmetic: _TapeArithmetic,
    sample: SampleBuilder,
    errors: Sequence[tuple[Product, Sequence[float]]],
) -> None:
    squares = (
        [arithmetic.lower_formula("n * n", n=normalization) for normalization, _ in errors]
        if errors[1:]
        else []
    )
    for row, column in enumerate(zip(*(values for _, values in errors), strict=True)):
        if not sample.nominal[row]:
            continue
        if squares:
            pairs = zip(column, squares, strict=True)
            terms = (
                Product(error * error * square.constant, square.nodes) for error, square in pairs
            )
            sample.scale_bin(row, arithmetic.apply_operation("sqrt", arithmetic.sum_terms(terms)))
        else:
            sample.scale_bin(
                row, arithmetic.apply_operation("mul", errors[0][0], Product(column[0]))
            )


def _apply_bin_variations(arithmetic: _TapeArithmetic, sample: SampleBuilder) -> list[Product]:
    """Scale `sample` by the factor of each bin's variations, and return the factors."""
    factors = [Product(1.0)] * len(sample.nominal)
    variations = list(sample.iter_bin_rate_coefficients())
    for row in range(len(factors)) if variations else ():
        factors[row] = arithmetic.apply_operation("exp", arithmetic.sum_shifts(variations, [row]))
        sample.scale_bin(row, factors[row])
    return factors


def _preserve_total(
    arithmetic: _TapeArithmetic,
    sample: SampleBuilder,
    factors: list[Product],
    ranges: Sequence[Range],
) -> None:
    """Scale `sample` so that its variations leave the nominal total unchanged."""
    shapes = list(sample.iter_shape_coefficients(np.ones_like(sample.nominal)))
    can_reach_floor = sample.nominal + _bound_shifts_below(shapes, ranges) < sample.floor
    # Bins that never reach the floor, and have no factor, sum to one linear term.
    linear_rows = [
        row for row, factor in enumerate(factors) if not (can_reach_floor[row] or factor.nodes)
    ]
    terms = [Product(sample.nominal[linear_rows].sum()), arithmetic.sum_shifts(shapes, linear_rows)]
    for row in sorted(set(range(len(factors))).difference(linear_rows)):
        base = arithmetic.sum_terms(
            [Product(sample.nominal[row]), arithmetic.sum_shifts(shapes, [row])]
        )
        if can_reach_floor[row]:
            base = arithmetic.apply_operation("max", base, Product(sample.floor))
        terms.append(arithmetic.apply_operation("mul", base, factors[row]))
    if total := float(sample.nominal.sum()):
        sample.scale_all(
            arithmetic.apply_operation("div", Product(total), arithmetic.sum_terms(terms))
        )


def _bound_shifts_below(shapes: list[Coefficients], ranges: Sequence[Range]) -> Floats | float:
    """A lower bound on each bin's total shift, within the parameters' ranges."""
    min_shift: Floats | float = 0.0
    for curve, parameters, planes in shapes:
        max_distances = np.array([max(map(abs, ranges[index])) for index in parameters.tolist()])
        even_derivative = 2.0 if curve and curve.shape == "parabola" else 1.0
        max_derivatives = np.abs(planes[0::2]) - even_derivative * np.minimum(planes[1::2], 0.0)
        min_shift = min_shift - max_derivatives @ np.minimum(
            max_distances, math.sqrt(np.finfo(float).max)
        )
    return min_shift
