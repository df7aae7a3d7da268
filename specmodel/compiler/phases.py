"""Extracts the formulas in which a periodic function depends on a parameter."""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce

from specmodel.compiler.tape import TapeBuilder
from specmodel.expressions import parse_formula, quote
from specmodel.kernels.model.operations import CODES, CONSTANT, OPERATIONS_BY_CODE
from specmodel.likelihood.phases import PERIODIC_OPERATIONS, PhaseGraph, PhaseNode
from specmodel.spec.channels import Channel

PERIODIC_CODES = frozenset(CODES[name] for name in PERIODIC_OPERATIONS)


def build_phase_graph(tape: TapeBuilder, channels: Mapping[str, Channel]) -> PhaseGraph | None:
    """Return the graph for `tape` and the unbinned `channels`, or None if it has no phase."""
    formulas = list(_iter_event_formulas(channels))
    if not any(
        name in PERIODIC_OPERATIONS
        for *_, formula in formulas
        for name in parse_formula(formula).list_operations()
    ) and PERIODIC_CODES.isdisjoint(item.operation for item in tape.get_instructions()):
        return None
    nodes = [PhaseNode("parameter", content=index) for index in range(tape.parameter_count)]
    for code, left, right, constant in tape.get_instructions():
        if code == CONSTANT:
            nodes.append(PhaseNode("constant", content=constant))
        else:
            operation = OPERATIONS_BY_CODE[code]
            nodes.append(PhaseNode(operation.name, (left, right)[: operation.arity]))
    for list_index, observables, formula in formulas:
        _append_formula(nodes, tape, list_index, observables, formula)
    return _prune_graph(nodes)


def _iter_event_formulas(
    channels: Mapping[str, Channel],
) -> Iterator[tuple[int, list[str], str | float]]:
    """Yield (event list index, observables, formula) for each formula of an observable."""
    unbinned = [channel for _, channel in sorted(channels.items()) if channel.is_unbinned]
    for list_index, channel in enumerate(unbinned):
        densities = [sample.density for sample in channel.samples.values() if sample.density]
        parts = (part for density in densities for _, part in density.iter_components())
        for _, formula in (item for part in parts for item in part.iter_formulas()):
            if not channel.observables.keys().isdisjoint(parse_formula(formula).names):
                yield list_index, sorted(channel.observables), formula


def _append_formula(
    nodes: list[PhaseNode],
    tape: TapeBuilder,
    list_index: int,
    observables: list[str],
    formula: str | float,
) -> None:
    """Append `formula` to `nodes`, which start with those of `tape`."""

    def append_node(operation: str, *operands: int, content: object = None) -> int:
        nodes.append(PhaseNode(operation, operands, content))
        return len(nodes) - 1

    def append_name(name: str) -> int:
        if name in observables:
            return append_node("observable", content=(list_index, observables.index(name)))
        constant, factors = tape.lower_formula(quote(name))  # a density's input is on the tape
        coefficient = append_node("constant", content=constant)
        return reduce(lambda left, right: append_node("mul", left, right), factors, coefficient)

    parse_formula(formula).fold_tree(
        lambda value: append_node("constant", content=value),
        append_name,
        lambda operation, *operands: append_node(operation.name, *operands),
    )


def _prune_graph(nodes: list[PhaseNode]) -> PhaseGraph | None:
    """Keep the nodes that depend on a periodic function of a parameter, and their operands."""
    dependencies: list[frozenset[int]] = []
    phases: list[int] = []
    periodic: set[int] = set()
    for index, (operation, operands, content) in enumerate(nodes):
        own = frozenset([content] if operation == "parameter" else ())
        dependencies.append(own.union(*(dependencies[operand] for operand in operands)))
        if operation in PERIODIC_OPERATIONS and dependencies[index]:
            phases.append(operands[0])
            periodic.add(index)
        elif not periodic.isdisjoint(operands):
            periodic.add(index)
    if not phases:
        return None
    new_index = {old: new for new, old in enumerate(_collect_operands(nodes, periodic))}
    kept = [
        nodes[old]._replace(operands=tuple(map(new_index.__getitem__, nodes[old].operands)))
        for old in new_index
    ]
    return PhaseGraph(
        nodes=tuple(kept),
        phase_nodes=tuple(new_index[phase] for phase in phases),
        value_nodes=tuple(new_index[old] for old in _collect_operands(nodes, phases)),
        parameter_sets=frozenset(dependencies[phase] for phase in phases),
        formula_parameters=tuple(node.content for node in kept if node.operation == "parameter"),
    )


def _collect_operands(nodes: list[PhaseNode], roots: Iterable[int]) -> list[int]:
    """Return `roots` and all nodes that they are computed from, in order of evaluation."""
    selected = set(roots)
    for index in reversed(range(len(nodes))):
        if index in selected:
            selected.update(nodes[index].operands)
    return sorted(selected)
