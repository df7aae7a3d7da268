"""The top level of a spec."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, JsonValue, PrivateAttr

from specmodel.spec.auxiliary import Auxiliary
from specmodel.spec.base import Array, Expression, FrozenDict, Integer, Name, Named, Node
from specmodel.spec.channels import Channel
from specmodel.spec.parameters import Parameter
from specmodel.spec.records import Record
from specmodel.spec.source import SourceInfo

FORMAT_VERSION = 1


class Hypothesis(Node):
    """Values held; the other parameters float."""

    fix: Named[float] = Field(default_factory=FrozenDict, description="Value held, by parameter.")
    probability: Annotated[float, Field(gt=0, le=1)] | None = Field(
        None, description="Prior probability, for posterior odds."
    )
    description: str | None = Field(None, description="What the hypothesis says.")


class AnalysisEntry(Node):
    """A command and its options. The analysis itself declares and checks those."""

    model_config = ConfigDict(extra="allow")

    type: Name = Field(description="The command.")
    description: str | None = Field(None, description="What the analysis is for.")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Spec(Node):
    """A statistical model, with its data, hypotheses and analyses."""

    schema_url: str | None = Field(
        None, alias="$schema", description="For editors; it is never fetched."
    )
    specmodel: Integer = Field(ge=1, le=FORMAT_VERSION, description="Format version.")
    name: str | None = Field(None, description="A short name.")
    description: str | None = Field(None, description="What the model describes.")
    metadata: Named[JsonValue] = Field(
        default_factory=FrozenDict, description="Authors, references, licence and the like."
    )
    poi: Array[Name] = Field((), description="Parameters of interest; the first is the default.")
    parameters: Named[Parameter] = Field(default_factory=FrozenDict, description="By name.")
    definitions: Named[Expression] = Field(
        default_factory=FrozenDict, description="Named formulas that other formulas may use."
    )
    channels: Named[Channel] = Field(default_factory=FrozenDict, description="By name.")
    auxiliary: Named[Auxiliary] = Field(
        default_factory=FrozenDict, description="Auxiliary measurements, by name."
    )
    hypotheses: Named[Hypothesis] = Field(default_factory=FrozenDict, description="By name.")
    analyses: Named[AnalysisEntry] = Field(default_factory=FrozenDict, description="By name.")
    results: Named[Record] = Field(
        default_factory=FrozenDict, description="What `verify` checks, by the analysis's name."
    )

    _source: SourceInfo = PrivateAttr(default_factory=SourceInfo)

    @property
    def source(self) -> SourceInfo:
        """The file that the spec came from, and the warnings that reading it gave."""
        return self._source

    def to_dict(self) -> dict[str, Any]:
        """The spec as plain JSON data, without the fields that are at their defaults."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
