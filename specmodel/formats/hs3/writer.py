"""The named objects of an HS3 file that is being written."""

import re
from graphlib import TopologicalSorter
from typing import Any

from specmodel.expressions import FUNCTIONS, parse_formula
from specmodel.formats.export import ExportContext, make_unique_name
from specmodel.formats.root_formula import translate_to_root
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.parameters import NormalConstraint

#: Keywords of ROOT formulas, and the names of the objects that every file has.
_RESERVED_NAMES = {*FUNCTIONS, "pi", "PI", "EULER", "channel", "simPdf", "obsData", "ModelConfig"}


class Hs3Writer:
    def __init__(self, export: ExportContext) -> None:
        self.export, spec = export, export.spec
        per_bin = build_bin_parameters(spec)
        self.components = per_bin.components
        self.parameters = {**spec.parameters, **per_bin.parameters}
        self.lists: dict[str, list[Any]] = {"distributions": [], "functions": [], "data": []}
        self.constants: list[dict[str, Any]] = []
        self.axes: list[dict[str, Any]] = []
        #: The axes that functions use, which ROOT must create before it reads the distributions.
        self.step_axes: dict[str, dict[str, Any]] = {}
        self.floored_samples: list[list[int]] = []
        #: The parameters whose constraint is written, with its name if it has one.
        self.constraint_names: dict[str, str] = {}
        #: The file's name for each observable of the current channel.
        self.observables: dict[str, str] = {}
        self._used_names: set[str] = set()
        self._names: dict[tuple[str, str], str] = {}
        self._names_by_scope = {"object": set(_RESERVED_NAMES)}
        for name in sorted(
            [*spec.parameters, *spec.definitions], key=lambda n: not n.isidentifier()
        ):
            self.get_parameter_name(name)
        dependencies = self._definitions = {
            name: parse_formula(formula).names for name, formula in spec.definitions.items()
        }
        for name in TopologicalSorter(dependencies).static_order():
            if name in spec.definitions:
                entry = {"name": self.get_parameter_name(name), "type": "generic_function"}
                self.lists["functions"].append(
                    entry | {"expression": self.format_expression(spec.definitions[name])}
                )

    def allocate_name(self, preferred_name: str, scope: str = "object") -> str:
        """Return a unique identifier based on `preferred_name`; ROOT accepts no other names."""
        identifier = re.sub(r"^(?![A-Za-z])", "x_", re.sub(r"[^A-Za-z0-9_]", "_", preferred_name))
        existing_names = self._names_by_scope.setdefault(scope, set())
        existing_names.add(name := make_unique_name(identifier, existing_names))
        return name

    def get_name(self, native_name: str, scope: str) -> str:
        """Return the HS3 name for `native_name` in `scope`, allocating it on first use."""
        if (scope, native_name) not in self._names:
            preferred_name = (
                re.sub(r"^(.*)\[(\d+)\]$", r"gamma_\1_bin_\2", native_name)
                if scope == "object"
                else native_name
            )
            self._names[scope, native_name] = self.allocate_name(preferred_name, scope)
        return self._names[scope, native_name]

    def get_parameter_name(self, name: str) -> str:
        """Return the HS3 name of a parameter, definition or observable; mark it as used."""
        self._used_names.add(name)
        return self.observables.get(name) or self.get_name(name, "object")

    def pop_used_names(self) -> set[str]:
        """Return the parameters and definitions used, transitively, since the last call."""
        pending, visited, self._used_names = self._used_names, set[str](), set()
        while pending := pending - visited:
            visited |= pending
            pending = {
                dependency for name in pending for dependency in self._definitions.get(name, ())
            }
        return visited

    def list_renamed(self) -> list[str]:
        changed = (
            native_name for (_, native_name), name in self._names.items() if name != native_name
        )
        return [name for name in dict.fromkeys(changed) if not name.endswith("]")]

    def add_object(self, kind: str, preferred_name: str, type: str, **fields: Any) -> str:
        """Append an object to the list `kind`, and return its allocated name."""
        self.lists[kind].append(
            {"name": (name := self.allocate_name(preferred_name)), "type": type, **fields}
        )
        return name

    def add_constant(self, preferred_name: str, value: float) -> str:
        self.constants.append(
            {"name": (name := self.allocate_name(preferred_name)), "value": value, "const": True}
        )
        return name

    def format_expression(self, formula: str | float) -> str:
        return translate_to_root(formula, self.get_parameter_name)

    def add_function(self, formula: str | float, preferred_name: str) -> str:
        return self.add_object(
            "functions",
            preferred_name,
            "generic_function",
            expression=self.format_expression(formula),
        )

    def write_value(self, formula: str | float, preferred_name: str) -> Any:
        """Return `formula` as a number, a parameter's name or the name of a new function."""
        parsed = parse_formula(formula)
        if not parsed.names:
            return parsed.root
        name = parsed.get_bare_name()
        return (
            self.add_function(formula, preferred_name)
            if name is None
            else self.get_parameter_name(name)
        )

    def write_constraint(self, name: str) -> str:
        """Write the constraint on `name` (uniform if none) once, and return its name."""
        if not self.constraint_names.get(name):
            hs3_name, measurement = self.get_parameter_name(name), self.parameters[name].measurement
            fields: dict[str, Any] = {"type": "uniform_dist", "x": [hs3_name]}
            if isinstance(measurement, NormalConstraint):
                fields = {"type": "gaussian_dist", "mean": hs3_name, "sigma": measurement.sigma}
            elif measurement:
                mean = self.add_object(
                    "functions",
                    f"{hs3_name}_poisMean",
                    "product",
                    factors=[measurement.scale, hs3_name],
                )
                fields = {"type": "poisson_dist", "mean": mean, "integer": False}
            if measurement:
                fields["x"] = self.add_constant(f"nom_{hs3_name}", measurement.observed)
            self.constraint_names[name] = self.add_object(
                "distributions", f"{hs3_name}Constraint", **fields
            )
        return self.constraint_names[name]

    def list_unwritten_constraints(self) -> list[str]:
        return [
            n
            for n, parameter in self.parameters.items()
            if parameter.measurement and n not in self.constraint_names
        ]
