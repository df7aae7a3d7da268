"""Conversion of a spec's density to a tree of normalised symbolic components."""

import graphlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.compiler.unbinned import tables
from specmodel.expressions import (
    Symbol,
    Value,
    apply_operation,
    parse_formula,
    quote,
    scaling,
)
from specmodel.expressions.graph_bounds import GraphBounds
from specmodel.expressions.intervals import Interval
from specmodel.kernels.unbinned.log_scale import MAX_UNSCALED_LOG
from specmodel.spec.base import as_tuple
from specmodel.spec.densities import FormulaDensity, ProductDensity, SumDensity
from specmodel.spec.densities.base import Arguments, BaseDensity, Curve
from specmodel.spec.densities.tables import HistogramDensity, KernelEstimate
from specmodel.spec.densities.uniform import Uniform
from specmodel.spec.events import Observable

Axes = frozenset[int]
UNIFORM = Uniform.model_construct(type="uniform", observable=None)


@dataclass(frozen=True)
class DensityComponent:
    """A density, normalised over `axes` for any values of `conditional_axes`.

    With `weights` it is a mixture of its `children`; without, they are independent factors.
    """

    density: Value
    axes: Axes
    conditional_axes: Axes = frozenset()
    curve: Curve | None = None  # if it is one curve with a closed integral, and not conditional
    arguments: Arguments | None = None
    children: tuple[DensityComponent, ...] = ()
    weights: tuple[Value, ...] = ()
    shape: Value | None = None  # if it is normalised numerically, the density up to a factor


@dataclass
class ComponentBuilder:
    """Builds the components of one channel's samples and collects their inputs and checks."""

    observables: Mapping[str, Observable]
    #: The range of a parameter or a definition. It shows which scale factors can be left out.
    get_range: Callable[[str], Interval]
    #: Whether shapes with exponential factors get a scale that keeps them from under- or overflow.
    rescales: bool = True
    #: Formulas of parameters alone, which the likelihood's main tape evaluates.
    inputs: dict[str, Symbol] = field(default_factory=dict)
    #: The positions of discontinuities, by axis.
    discontinuities: dict[int, Floats] = field(default_factory=dict)
    #: A density cannot be negative unless one of these or an integrand of `integrals` is.
    signs: list[Value] = field(default_factory=list)
    integrals: list[Symbol] = field(default_factory=list)
    #: For each integral, the logarithm of the factor by which its shape was divided.
    log_scales: dict[Symbol, Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.axis_indices = {name: axis for axis, name in enumerate(self.observables)}
        self.ranges = [(observable.min, observable.max) for observable in self.observables.values()]
        self.x = [Symbol("observable", content=axis) for axis in self.axis_indices.values()]
        self._observable_bounds = GraphBounds(self._bound_observable)
        self._bounds = GraphBounds(self._bound_leaf)

    def build(self, density: BaseDensity) -> DensityComponent:
        """The density over all the observables. It is uniform in those that it omits."""
        return self._extend_to_axes(
            self._build_component(density), frozenset(self.axis_indices.values())
        )

    def _build_component(self, density: BaseDensity) -> DensityComponent:
        if isinstance(density, SumDensity):
            return self._build_sum(density)
        if isinstance(density, ProductDensity):
            return self._build_product(
                [self._build_component(factor) for factor in density.densities]
            )
        if isinstance(density, FormulaDensity):
            return self._normalize_numerically(
                self._build_formula(density.formula), self._find_used_axes(density)
            )
        axes = [self.axis_indices[name] for name in as_tuple(density.observable or ())] or [0]  # type: ignore[attr-defined]
        if isinstance(density, HistogramDensity):
            return self._build_histogram(density, axes)
        if isinstance(density, KernelEstimate):
            name = list(self.axis_indices)[axes[0]]
            table = tables.tabulate_kernel_estimate(density, name, *self.ranges[axes[0]])
            self.signs.append(float(table[:, 1].min()))
            return DensityComponent(Symbol("lookup", (self.x[axes[0]],), table), frozenset(axes))
        assert isinstance(density, Curve)
        return self._build_curve(density, axes[0])

    def _find_used_axes(self, density: BaseDensity) -> Axes:
        names = (
            name for _, formula in density.iter_formulas() for name in parse_formula(formula).names
        )
        return frozenset(self.axis_indices[name] for name in names if name in self.axis_indices)

    def _build_formula(self, formula: str | float) -> Value:
        parsed = parse_formula(formula)
        if parsed.names and self.axis_indices.keys().isdisjoint(parsed.names):
            return self._register_input(str(formula))
        return parsed.fold_tree(
            float,
            self._resolve_name,
            lambda operation, *operands: apply_operation(operation.name, *operands),
        )

    def _resolve_name(self, name: str) -> Value:
        return (
            self.x[self.axis_indices[name]]
            if name in self.axis_indices
            else self._register_input(quote(name))
        )

    def _register_input(self, formula: str) -> Symbol:
        return self.inputs.setdefault(formula, Symbol("input", content=formula))

    def _build_curve(self, curve: Curve, axis: int) -> DensityComponent:
        (low, high), used_axes, axes = (
            self.ranges[axis],
            self._find_used_axes(curve),
            frozenset([axis]),
        )
        arguments = curve.build_arguments(
            list(self.observables.values())[axis], self._build_formula, self._bounds
        )
        shape = curve.shape(self.x[axis], arguments)
        area = None if axis in used_axes else curve.integral(low, high, arguments)
        if area is None:
            return self._normalize_numerically(shape, used_axes | axes)
        return DensityComponent(
            apply_operation("div", shape, area),
            axes,
            used_axes,
            None if used_axes else curve,
            arguments,
        )

    def _normalize_numerically(self, shape: Value, axes: Axes) -> DensityComponent:
        if not axes:
            return DensityComponent(1.0, axes)
        shape, log_scale = self._rescale_shape(shape, axes) if self.rescales else (shape, 0.0)
        integral = Symbol("integral", (shape,), sorted(axes))
        self.integrals.append(integral)
        self.log_scales[integral] = log_scale
        # The derivatives of 1 / integral overflow long before its value, so divide by about 1.
        scale = 1.0 / apply_operation("detached_max", integral, integral)
        density = apply_operation("max", shape, 0.0) * (scale / (integral * scale))
        return DensityComponent(density, axes, shape=shape)

    def _rescale_shape(self, shape: Value, axes: Axes) -> tuple[Value, Value]:
        """`shape` over exp(log_scale), which neither under- nor overflows, and that log_scale."""
        is_non_negative = self._observable_bounds.is_non_negative
        terms = scaling.split_exponentials(shape, is_non_negative, self._bounds)
        if not scaling.has_exponent(terms):
            return shape, 0.0
        log_magnitude = scaling.estimate_log_magnitude(terms)
        cannot_underflow = self._bounds.is_within(log_magnitude, -MAX_UNSCALED_LOG, math.inf)
        if cannot_underflow and self._bounds.are_all_nodes_within(
            shape, math.exp(MAX_UNSCALED_LOG)
        ):
            return shape, 0.0
        log_scale = Symbol("log_scale", (log_magnitude,), sorted(axes))
        return scaling.join_terms(terms, log_scale), log_scale

    def _bound_observable(self, leaf: Symbol) -> Interval | None:
        return self.ranges[leaf.content] if leaf.operation == "observable" else None

    def _bound_leaf(self, leaf: Symbol) -> Interval | None:
        if leaf.operation != "input":
            return self._bound_observable(leaf)
        parsed = parse_formula(leaf.content)
        return parsed.bound({name: self.get_range(name) for name in parsed.names})

    def _build_histogram(self, histogram: HistogramDensity, axes: list[int]) -> DensityComponent:
        contents = [self._build_formula(content) for content in histogram.contents]
        ranges, x = [self.ranges[axis] for axis in axes], [self.x[axis] for axis in axes]
        shape, area, cuts = tables.tabulate_histogram(histogram.axes, contents, ranges, x)
        for axis, edges in zip(axes, cuts, strict=True):
            self.discontinuities[axis] = np.union1d(self.discontinuities.get(axis, []), edges)
        self.signs += [
            content for content in contents if isinstance(content, Symbol) or content < 0
        ]
        return DensityComponent(apply_operation("div", shape, area), frozenset(axes))

    def _build_sum(self, mixture: SumDensity) -> DensityComponent:
        components = [self._build_component(summand) for summand in mixture.densities]
        axes = _merge_axes(component.axes for component in components)
        components = [self._extend_to_axes(component, axes) for component in components]
        weights = [self._build_formula(fraction) for fraction in mixture.fractions]
        weights.append(1.0 - sum(weights))
        self.signs += weights
        density = sum(
            weight * component.density
            for weight, component in zip(weights, components, strict=True)
        )
        conditional_axes = _merge_axes(
            component.conditional_axes for component in components
        ) | self._find_used_axes(mixture)
        if conditional_axes:
            return DensityComponent(density, axes, conditional_axes)
        return DensityComponent(density, axes, children=tuple(components), weights=tuple(weights))

    def _extend_to_axes(self, component: DensityComponent, axes: Axes) -> DensityComponent:
        uniform_factors = [
            self._build_curve(UNIFORM, axis) for axis in sorted(axes - component.axes)
        ]
        return self._build_product([component, *uniform_factors])

    def _build_product(self, factors: Sequence[DensityComponent]) -> DensityComponent:
        groups: list[list[DensityComponent]] = []
        for factor in filter(_get_all_axes, factors):
            overlapping_groups = [
                g
                for g in groups
                if any(_get_all_axes(member) & _get_all_axes(factor) for member in g)
            ]
            groups = [
                group
                for group in groups
                if not any(group is member for member in overlapping_groups)
            ]
            groups.append([*(member for group in overlapping_groups for member in group), factor])
        components = [self._join_factors(group) for group in groups]
        if len(components) == 1:
            return components[0]
        joint = _multiply_components(components)
        return joint if joint.conditional_axes else replace(joint, children=tuple(components))

    def _join_factors(self, factors: list[DensityComponent]) -> DensityComponent:
        """Multiply factors that share axes. A chain of conditionals is already normalised."""
        if len(factors) == 1:
            return factors[0]
        joint = _multiply_components(factors)
        if len(joint.axes) == sum(len(factor.axes) for factor in factors) and _is_chain(factors):
            return joint
        return self._normalize_numerically(joint.density, _get_all_axes(joint))


def _merge_axes(sets: Iterable[Axes]) -> Axes:
    return frozenset().union(*sets)


def _get_all_axes(component: DensityComponent) -> Axes:
    return component.axes | component.conditional_axes


def _multiply_components(components: Sequence[DensityComponent]) -> DensityComponent:
    axes = _merge_axes(component.axes for component in components)
    density = math.prod((component.density for component in components), start=1.0)
    return DensityComponent(
        density, axes, _merge_axes(component.conditional_axes for component in components) - axes
    )


def _is_chain(factors: Sequence[DensityComponent]) -> bool:
    try:
        graphlib.TopologicalSorter(
            {axis: factor.conditional_axes for factor in factors for axis in factor.axes}
        ).prepare()
    except graphlib.CycleError:
        return False
    return True
