"""Finds observed values of constraints that an HS3 file leaves free to float."""

from collections import Counter

from specmodel._utils.findings import format_repr
from specmodel.formats.hs3.densities import collect_variables
from specmodel.formats.hs3.entry import JsonNode
from specmodel.formats.hs3.spec_builder import Hs3SpecBuilder

_REMEDY = 'Give it "const": true in the parameter point.'


def check_global_observables(model: Hs3SpecBuilder, channels: list[JsonNode]) -> None:
    """Refuse a floating global observable, and warn about a variable that acts like one.

    A free variable that occurs in one constraint and nowhere else absorbs that constraint.
    `channels` are the distributions that have been read as channels.
    """
    parameters = model.data["parameters"]
    free_names = {name for name, entry in parameters.items() if not entry.get("fixed")}
    for name, axis in model.global_observables.items():
        if name in free_names:
            message = "this global observable is not constant, so it would cancel its constraint."
            axis.raise_error(f"{message} {_REMEDY}", "unsupported")
    if not model.two_sided_constraints:
        return
    use_counts = Counter(
        name
        for constraint in model.constraints_read
        for name in collect_variables(model, model.lists["distributions"][constraint])
    )
    use_counts.update(name for channel in channels for name in collect_variables(model, channel))
    use_counts.update(model.modifier_parameters)
    for term in model.two_sided_constraints:
        for name in (str(term[key].value) for key in ("x", "mean")):
            if name in free_names and use_counts[name] == 1 and name not in model.data["poi"]:
                model.add_warning(
                    term,
                    f"{format_repr(name)} is not constant and occurs only in "
                    f"{format_repr(term.name)}, so that term constrains nothing. If it is a "
                    f"global observable: {_REMEDY}",
                )
