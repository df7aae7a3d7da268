"""Compiles the densities of one channel to an event tape."""

from collections.abc import Callable, Mapping

from specmodel.compiler.unbinned.components import ComponentBuilder, DensityComponent
from specmodel.compiler.unbinned.graph import EventTapeBuilder
from specmodel.expressions import Symbol, Value
from specmodel.expressions.intervals import Interval
from specmodel.likelihood.unbinned.model import CompiledComponent, DensityModel, SampleDensity
from specmodel.spec.densities.base import BaseDensity
from specmodel.spec.events import Observable


def compile_densities(
    channel: str,
    observables: Mapping[str, Observable],
    densities: Mapping[str, BaseDensity],
    get_range: Callable[[str], Interval],
) -> tuple[DensityModel, dict[str, DensityComponent]]:
    """Return the compiled model, and each sample's density as an expression graph."""
    observables = dict(sorted(observables.items()))
    builder = ComponentBuilder(observables, get_range)
    components: dict[str, DensityComponent] = {}
    sample_checks: dict[str, tuple[list[Value], list[Symbol]]] = {}
    for name, density in densities.items():
        builder.signs, builder.integrals = sample_checks[name] = [], []
        components[name] = builder.build(density)
    formulas, axes = list(builder.inputs), tuple(range(len(builder.ranges)))

    yields = [Symbol("input", content=(name,)) for name in densities]
    inputs = [symbol.content for symbol in yields] + formulas
    graph = EventTapeBuilder(
        builder.ranges, {key: i for i, key in enumerate(inputs)}, builder.discontinuities
    )
    shapes = [component.density for component in components.values()]
    intensity = sum(
        sample_yield * shape for sample_yield, shape in zip(yields, shapes, strict=True)
    )
    intensity_program = graph.register_program(graph.lower_value(intensity), axes)
    sum_program = graph.register_program(graph.lower_value(sum(shapes)), axes)
    samples = {
        name: SampleDensity(
            _compile_component(graph, components[name]),
            [graph.lower_value(sign) for sign in signs],
            [graph.nodes[graph.lower_value(integral)].source for integral in integrals],
        )
        for name, (signs, integrals) in sample_checks.items()
    }
    sign_nodes = [
        *map(graph.lower_value, yields),
        *(node for sample in samples.values() for node in sample.signs),
    ]
    log_scales = {
        graph.lower_value(integral): graph.lower_value(log_scale)
        for integral, log_scale in builder.log_scales.items()
    }
    model = DensityModel(
        channel=channel,
        observables=observables,
        ranges=builder.ranges,
        discontinuities=builder.discontinuities,
        formulas=formulas,
        axes=axes,
        intensity=intensity_program,
        unweighted_sum=sum_program,
        samples=samples,
        log_scales=log_scales,
        tape=graph.build(len(yields), intensity_program, sign_nodes),
    )
    return model, components


def _compile_component(graph: EventTapeBuilder, component: DensityComponent) -> CompiledComponent:
    axes = tuple(sorted(component.axes))
    arguments = vars(component.arguments).items() if component.curve else ()
    return CompiledComponent(
        program=graph.register_program(graph.lower_value(component.density), axes),
        axes=axes,
        curve=component.curve,
        arguments={k: graph.lower_value(v) for k, v in arguments if isinstance(v, Symbol | float)},
        children=tuple(_compile_component(graph, child) for child in component.children),
        weights=tuple(map(graph.lower_value, component.weights)),
    )
