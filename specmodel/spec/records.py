"""What a spec records about the results of its analyses, for `verify` to check."""

from typing import Any

from pydantic import ConfigDict, Field, JsonValue

from specmodel.spec.base import FrozenDict, Integer, Named, Node, NonNegative, PerBin


class Tolerance(Node):
    """A recomputed number may differ from a recorded x by `absolute + relative * |x|`."""

    absolute: PerBin[NonNegative] = Field(0.0, description="One for all items, or one for each.")
    relative: NonNegative = Field(0.0, description="As a fraction of the recorded number.")


class Quote(Node):
    """A number typed in from a paper."""

    value: PerBin[float] = Field(description="The number, or the list of numbers.")
    tolerance: PerBin[NonNegative] = Field(
        description="Maximum absolute difference from the recomputed value."
    )
    description: str | None = Field(None, description="Where the number comes from.")


class RecordedProvenance(Node):
    """How a recorded result was computed."""

    analysis: str = Field(description="The command.")
    digest: str = Field(description="Digest of the model.")
    version: str = Field(description="Version of specmodel.")
    options: Named[JsonValue] = Field(description="Every option, those at their defaults too.")
    seed: Integer | None = Field(None, description="Seed of the random numbers.")
    libraries: Named[str] = Field(default_factory=FrozenDict, description="Versions, by name.")
    checksum: str = Field(description="SHA-256 of this record, which shows if it was edited.")


class Record(Node):
    """The keys of an analysis's result, which `publish` writes, beside those below.

    A quantity is named by the keys that lead to it, joined by slashes: `parameters/s/value`.
    """

    model_config = ConfigDict(extra="allow")

    quoted: Named[Quote] = Field(
        default_factory=FrozenDict, description="Numbers that the author typed, by quantity."
    )
    tolerances: Named[Tolerance] = Field(
        default_factory=FrozenDict,
        description="By quantity; each also applies to the quantities nested under it.",
    )
    provenance: RecordedProvenance | None = Field(None, description="Written by `publish`.")

    @property
    def result(self) -> dict[str, Any]:
        return dict(self.model_extra or {})
