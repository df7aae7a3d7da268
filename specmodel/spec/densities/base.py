"""Base classes of densities: a shape in one or more observables, with an optional integral."""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, ClassVar

from pydantic import Field

from specmodel._utils.findings import JsonPath
from specmodel.expressions import Value, apply_operation
from specmodel.expressions.graph_bounds import GraphBounds
from specmodel.spec.base import Name, Node
from specmodel.spec.events import Observable

#: A density's formula fields as symbols, by name, with the observable's range as `low` and `high`.
Arguments = SimpleNamespace

MAX_INTEGRAL_AXES = 4


def find_offset_to_range(position: Value, arguments: Arguments) -> Value:
    """The nearest point of the range minus `position`: 0 inside the range."""
    if arguments.bounds and arguments.bounds.is_within(position, arguments.low, arguments.high):
        return 0.0
    below, above = arguments.low - position, arguments.high - position
    return below * apply_operation("step", below) + above * (1.0 - apply_operation("step", above))


class BaseDensity(Node):
    #: The fields that hold a formula, or a list of them.
    FORMULAS: ClassVar[tuple[str, ...]] = ()

    def iter_formulas(self) -> Iterator[tuple[JsonPath, str | float]]:
        """Yield the formulas of this density, excluding nested ones, with their relative paths."""
        for name in self.FORMULAS:
            value = getattr(self, name)
            if isinstance(value, tuple):
                yield from (((name, index), item) for index, item in enumerate(value))
            elif value is not None:
                yield (name,), value

    def iter_components(self) -> Iterator[tuple[JsonPath, BaseDensity]]:
        """Yield this density and all nested densities, with their relative paths."""
        yield (), self
        parts: tuple[BaseDensity, ...] = getattr(self, "densities", ())
        for index, part in enumerate(parts):
            for keys, component in part.iter_components():
                yield ("densities", index, *keys), component


class Curve(BaseDensity):
    """A density in one observable. Arguments that use other observables make it conditional."""

    #: For a peak, the fields of its position and its width: fits search for the best one.
    PEAK: ClassVar[tuple[str, str] | None] = None

    observable: Name | None = Field(
        None, description="Required if the channel has several observables."
    )

    def build_arguments(
        self,
        observable: Observable,
        compile_formula: Callable[[str | float], Value],
        bounds: GraphBounds | None = None,
    ) -> Arguments:
        """Convert the formula fields with `compile_formula`, and add the range of `observable`."""
        arguments = Arguments(low=observable.min, high=observable.max, bounds=bounds)
        for name in self.FORMULAS:
            if isinstance(value := getattr(self, name), tuple):
                setattr(arguments, name, list(map(compile_formula, value)))
            else:
                setattr(arguments, name, None if value is None else compile_formula(value))
        self.add_derived_arguments(arguments)
        return arguments

    def add_derived_arguments(self, arguments: Arguments) -> None:
        """Add to `arguments` any values that `shape` and every call of `integral` share."""

    def shape(self, x: Value, arguments: Arguments) -> Value:
        """The density, up to a factor."""
        raise NotImplementedError

    def integral(self, start: float, end: float, arguments: Arguments) -> Value | None:
        """The closed-form integral of `shape`, or None to integrate numerically."""
        return None

    def quantile(self, fraction: Any, arguments: Arguments) -> Any:
        """The inverse CDF over the range, on arrays. Without one, toys use accept-reject.

        Here the arguments are numbers, and `arguments.special` is `scipy.special`.
        """
        return None
