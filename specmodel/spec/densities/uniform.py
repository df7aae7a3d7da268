"""The flat density."""

from typing import Any, Literal

from specmodel.expressions import Value
from specmodel.spec.densities.base import Arguments, Curve


class Uniform(Curve):
    """The same everywhere in the range."""

    type: Literal["uniform"]

    def shape(self, x: Value, arguments: Arguments) -> Value:
        return 1.0

    def integral(self, start: float, end: float, arguments: Arguments) -> Value:
        return end - start

    def quantile(self, fraction: Any, arguments: Arguments) -> Any:
        return arguments.low + fraction * (arguments.high - arguments.low)
