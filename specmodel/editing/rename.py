"""Renaming of the parts of a spec."""

from collections.abc import Collection, Iterable, Mapping

from specmodel._utils.findings import format_repr, suggest_remedy
from specmodel.editing.derived_spec import load_derived_spec
from specmodel.editing.name_map import NameMap, apply_name_map, list_namespaces
from specmodel.errors import UsageError
from specmodel.loading.load import resolve_spec
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.input_types import SpecSource
from specmodel.spec.model import Spec


def rename(source: SpecSource, names: Mapping[str, str]) -> Spec:
    """Change the names of parameters, definitions, channels, samples and the other named parts.

    Args:
        source: A spec, or a path or dict in any format that `load` reads.
        names: New names by old name, for every kind of part that has the old name.
    """
    spec = resolve_spec(source)
    require_known_names(names, list_part_names(spec))
    for old_name, new_name in names.items():
        if not isinstance(new_name, str) or not new_name:
            raise UsageError(
                f"the new name of {format_repr(old_name)} must be text, not {new_name!r}"
            )
        for name in {old_name, new_name} & build_bin_parameters(spec).parameters.keys():
            raise UsageError(
                f"{format_repr(name)} is one bin of a per-bin modifier, which determines its name; "
                f"rename {format_repr(name.rpartition('[')[0])} as a whole"
            )
    name_map = NameMap(
        **{
            namespace: {old: new for old, new in names.items() if old in defined_names}
            for namespace, defined_names in list_namespaces(spec).items()
        }
    )
    return load_derived_spec(apply_name_map(spec, name_map), [spec])


def list_part_names(spec: Spec) -> set[str]:
    return set().union(*list_namespaces(spec).values())


def require_known_names(names: Iterable[str], known_names: Collection[str]) -> None:
    for name in names:
        if name not in known_names:
            raise UsageError(
                f"there is no part {format_repr(name)}.{suggest_remedy(name, sorted(known_names))}"
            )
