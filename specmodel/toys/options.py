"""The options of every analysis that can use toys."""

from concurrent.futures import Executor
from typing import Annotated, Any

from pydantic import Field, InstanceOf, PlainSerializer
from pydantic.json_schema import SkipJsonSchema

from specmodel.options import Options, OutputPath

ToyCount = Annotated[int, Field(ge=1, le=10**8, description="Toys in each ensemble.")]
Seed = Annotated[int, Field(ge=0, description="Seed of the random numbers.")]


def _serialize_by_name(option: Any) -> Any:
    return getattr(option, "__name__", type(option).__name__) if callable(option) else option


#: Marks an option that may be a Python function: provenance records its name.
SERIALIZE_BY_NAME = PlainSerializer(_serialize_by_name)


class ToyOptions(Options):
    """Options of an analysis that can draw toys."""

    toys: ToyCount = 10_000
    seed: Seed = 0
    executor: SkipJsonSchema[InstanceOf[Executor] | None] = Field(
        default=None, exclude=True, description="Run toys on this executor, such as Dask's."
    )
    checkpoint: OutputPath = Field(
        default=None,
        exclude=True,
        description="Keep finished toys in this file, and resume from it.",
    )
