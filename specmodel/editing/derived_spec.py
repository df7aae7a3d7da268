"""The last step of building or editing: validate the result and attach its warnings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from specmodel.loading.load import load
from specmodel.spec.model import Spec
from specmodel.spec.source import SourceInfo
from specmodel.validation.checks import require_valid


def load_derived_spec(
    data: dict[str, Any], inputs: Sequence[Spec], warnings: Iterable[str] = ()
) -> Spec:
    """Load `data` as a spec that carries the warnings of its `inputs`, then `warnings`."""
    spec = load(data)
    messages = [message for source in (*inputs, spec) for message in source.source.warnings]
    if any(source.results for source in inputs):
        messages.append("left out the recorded results; publish again")
    spec._source = replace(
        inputs[0].source if len(inputs) == 1 else SourceInfo(),
        warnings=tuple(dict.fromkeys([*messages, *warnings])),
        pointers=None,
        inputs=tuple(dict.fromkeys(file for source in inputs for file in source.source.inputs)),
    )
    require_valid(spec)
    return spec
