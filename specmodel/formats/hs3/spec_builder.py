"""Builds the native spec of an HS3 file, and resolves its parameters and functions."""

import math
from collections.abc import Iterable
from typing import Any

from specmodel._utils.findings import Finding, JsonPath, Level, format_repr, suggest_remedy
from specmodel.expressions import FormulaError, parse_formula, quote, substitute_names
from specmodel.formats.hs3.entry import JsonNode
from specmodel.formats.hs3.functions import format_function
from specmodel.formats.root_formula import find_integer_mismatch, translate_from_root
from specmodel.spec.model import FORMAT_VERSION

Expression = str | float
MAX_NESTING_DEPTH = 60
_NAMED_LISTS = (
    *("distributions", "functions", "data", "domains", "parameter_points"),
    *("likelihoods", "analyses"),
)


class Hs3SpecBuilder:
    """The state of one conversion: the file's objects and the spec data built so far."""

    def __init__(self, file: JsonNode) -> None:
        self.file = file
        self.data: dict[str, Any] = {"specmodel": FORMAT_VERSION, "poi": []}
        self.data |= {key: {} for key in ("parameters", "definitions", "channels", "auxiliary")}
        self.findings: list[Finding] = []
        self.source_paths: dict[JsonPath, JsonPath] = {}
        self.lists = {key: _index_by_name(file[key]) for key in _NAMED_LISTS}
        self.root_metadata = file["misc"]["ROOT_internal"]
        packages = file["metadata"]["packages"]
        self.writer_packages = (
            {package.name for package in packages} if isinstance(packages.value, list) else set()
        )
        #: Whether ROOT's conventions hold where they differ from the standard's.
        self.follows_root = bool(
            self.writer_packages & {"ROOT", "specmodel"}
            if self.writer_packages
            else self.root_metadata
        )
        version = str(file["metadata"]["hs3_version"].value or "0.2")
        if not version.startswith(("0.1", "0.2", "0.3")):
            file["metadata"]["hs3_version"].raise_unsupported(
                f"version {format_repr(version)} of HS3"
            )
        self.version = int(version[2])
        #: Each variable's native value, min, max and fixed keys, from domains and points.
        self.settings: dict[str, dict[str, Any]] = {}
        #: The values of variables that a data point determines.
        self.observed: dict[str, float] = {}
        self.observables: set[str] = set()
        #: The native name of each per-bin parameter.
        self.aliases: dict[str, str] = {}
        #: Whether other channels may share each per-bin set, i.e. no modifier constrains it.
        self.is_set_shareable: dict[str, bool] = {}
        #: Constraints that modifiers give only by type. An explicit distribution overrides them.
        self.implied_constraints: dict[str, dict[str, Any]] = {}
        self.floored_samples = [
            tuple(pair.read_numbers(2)) for pair in file["misc"]["specmodel"]["floored"]
        ]
        self.constraints_read: set[str] = set()
        #: The normal constraints in which neither `x` nor `mean` is constant.
        self.two_sided_constraints: list[JsonNode] = []
        #: The axis of each variable that the analysis lists as a global observable.
        self.global_observables: dict[str, JsonNode] = {}
        #: The file's names for the parameters that HistFactory modifiers depend on.
        self.modifier_parameters: set[str] = set()
        #: The objects that the likelihood uses, by path.
        self.used_entries: dict[JsonPath, JsonNode] = {}
        self._expressions: dict[JsonPath, str] = {}
        self._formulas: dict[str, Expression] = {}
        self._depth = 0

    def get_source_path(self, path: JsonPath) -> JsonPath:
        """Map a path in the native spec to the corresponding path in the HS3 file."""
        return next(
            (self.source_paths[path[:n]] for n in (6, 4, 3, 2) if path[:n] in self.source_paths), ()
        )

    def add_warning(self, entry: JsonNode, message: str, level: Level = "caution") -> None:
        self.findings.append(Finding("assumed-meaning", entry.path, message, level))

    def find_entry(self, kind: str, reference: JsonNode) -> JsonNode:
        """Return the object that `reference` names in the list `kind`, and mark it as used."""
        if reference.text not in (entries_by_name := self.lists[kind]):
            message = (
                f"{kind!r} has no "
                f"{format_repr(reference.text)}.{suggest_remedy(reference.text, entries_by_name)}"
            )
            reference.raise_error(message, "undeclared-name")
        return self.mark_used(entries_by_name[reference.text])

    def mark_used(self, entry: JsonNode) -> JsonNode:
        """Record that `entry` is part of the likelihood, so that its unused keys are reported."""
        return self.used_entries.setdefault(entry.path, entry)

    def read_settings(self, domains: Iterable[JsonNode], points: Iterable[JsonNode]) -> None:
        """Read values, bounds and `const` flags. Later entries override earlier ones."""
        parameter_entries = [
            parameter for point in points for parameter in self.mark_used(point)["parameters"]
        ]
        axes = [axis for domain in domains for axis in self.mark_used(domain)["axes"]]
        for entry in [*parameter_entries, *axes]:
            setting = self.settings.setdefault(entry.name, {})
            self.source_paths["parameters", entry.name] = entry.path
            if entry["categories"] or isinstance(entry["value"].value, str):
                continue
            is_axis = entry.path[0] == "domains"
            if is_axis and entry["value"] and not (entry["min"] or entry["max"]):
                setting["fixed"] = True
            if entry["const"] or not is_axis:
                setting["fixed"] = entry["const"].is_true
            for key in ("value", "min", "max"):
                # Older RooFit versions write infinity as 1e30.
                if entry[key] and abs(entry[key].number) < 1e30:
                    setting[key] = entry[key].number
                elif key in entry.keys():  # noqa: SIM118
                    setting.pop(key, None)

    def declare_parameter(self, name: str, source_node: JsonNode, **default: Any) -> str:
        """Declare the parameter `name`, and return its native name."""
        if name in self.lists["functions"]:
            source_node.raise_unsupported(
                f"the function {format_repr(name)} in the place of a parameter"
            )
        native_name = self.aliases.get(name, name)
        if native_name not in self.data["parameters"] and name not in self.aliases:
            setting = self.settings.get(name, {})
            if "value" not in setting and "value" not in default:
                message = f"{format_repr(name)} has no value in 'parameter_points'."
                source_node.raise_error(
                    message + suggest_remedy(name, [*self.settings, *self.lists["functions"]]),
                    "undeclared-name",
                )
            has_range = {"min", "max"} & setting.keys() or setting.get("fixed")
            self.data["parameters"][native_name] = (
                {"value": default.get("value")} if has_range else default
            ) | setting
            self.source_paths.setdefault(("parameters", native_name), source_node.path)
        return native_name

    def evaluate_constant(self, reference: JsonNode) -> float | None:
        """Return the value of `reference`, or None if it depends on a free variable."""
        formula = parse_formula(self._inline_constants(reference))
        return None if formula.names else formula.evaluate({})

    def match_scaled_parameter(self, reference: JsonNode) -> tuple[float, str] | None:
        """Return `(c, name)` if `reference` equals `c` times one parameter, else None."""
        name = reference.value
        if isinstance(name, str) and name in self.settings and name not in self.observed:
            return 1.0, self.declare_parameter(name, reference)
        formula = parse_formula(self._inline_constants(reference))
        if formula.count_name_uses() != 1 or set(formula.list_operations()) - {"mul", "neg"}:
            return None
        if (name := formula.names[0]) in self.lists["functions"]:
            return None
        return formula.evaluate({name: 1.0}), self.declare_parameter(name, reference)

    def _inline_constants(self, reference: JsonNode) -> str:
        """Return `reference` as a formula, with constants and short functions inlined."""

        def substitute_name(name: str, depth: int = 0) -> str:
            setting = self.settings.get(name, {})
            if name in self.observed or (setting.get("fixed") and "value" in setting):
                return f"({self.observed.get(name, setting.get('value'))!r})"
            function = self.lists["functions"].get(name)
            if (
                function
                and depth < 2
                and len(inner_formula := self.translate_function(function)) < 100
            ):
                inlined = substitute_names(inner_formula, lambda n: substitute_name(n, depth + 1))
                return f"({inlined})"
            return quote(name)

        return self._check_formula(
            reference, substitute_names(self.format_operand(reference), substitute_name)
        )

    def format_operand(self, reference: JsonNode) -> str:
        """Return a name or a number as a formula that uses the file's variable names."""
        if not isinstance(reference.value, str):
            return f"({reference.number!r})" if reference.number < 0 else repr(reference.number)
        try:
            number = float(reference.text)
        except ValueError:
            return quote(reference.text)
        return f"({number!r})" if math.isfinite(number) else quote(reference.text)

    def resolve_reference(self, reference: JsonNode) -> Expression:
        """Return `reference` as a native formula, declaring the names that it uses."""
        return self.resolve_formula(self.format_operand(reference), reference)

    def resolve_formula(self, formula: str, source_node: JsonNode) -> Expression:
        """Convert `formula` to native names, declaring them. A constant is evaluated."""
        self._depth += 1
        if self._depth > MAX_NESTING_DEPTH:
            source_node.raise_error(
                f"functions use each other in a cycle, or over {MAX_NESTING_DEPTH} deep.",
                "too-deep",
            )
        text = substitute_names(formula, lambda name: self._resolve_name(name, source_node))
        self._depth -= 1
        parsed = parse_formula(self._check_formula(source_node, text))
        return text if parsed.names else parsed.evaluate({})

    def _resolve_name(self, name: str, source_node: JsonNode) -> str:
        if name in self.observed:
            return f"({self.observed[name]!r})"
        if name in self.observables:
            return quote(name)
        if name not in self.lists["functions"]:
            return quote(self.declare_parameter(name, source_node))
        function = self.lists["functions"][name]
        if name not in self._formulas:
            self._formulas[name] = self.resolve_formula(self.translate_function(function), function)
        formula = self._formulas[name]
        # A definition cannot use an observable, so inline those formulas, and constants too.
        if not isinstance(formula, str) or self.observables.intersection(
            parse_formula(formula).names
        ):
            return f"({formula})"
        self.data["definitions"][name], self.source_paths["definitions", name] = (
            formula,
            function.path,
        )
        return quote(name)

    def translate_function(self, function: JsonNode) -> str:
        """Return the formula of `function`, using the file's variable names."""
        try:
            return self._check_formula(function, format_function(self, self.mark_used(function)))
        except FormulaError as error:
            function.raise_error(f"{error}.", "invalid-formula")

    def translate_expression(self, entry: JsonNode) -> str:
        """Return a generic function's or distribution's expression, using the file's names.

        The standard requires floating-point arithmetic, but ROOT evaluates integers as C++ does.
        """
        expression = entry["expression"]
        if expression.path not in self._expressions:
            try:
                self._expressions[expression.path] = translate_from_root(expression.text)
                mismatch = find_integer_mismatch(expression.text)
            except FormulaError as error:
                expression.raise_error(f"{error}.", "invalid-formula")
            if mismatch and self.follows_root:
                expression.raise_error(f"{mismatch}.", "invalid-formula")
            if mismatch:
                reading = (
                    f"{format_repr(entry.name)} is evaluated in floating point, as HS3 requires"
                )
                self.add_warning(expression, f"{reading}, but {mismatch}.")
        return self._expressions[expression.path]

    def _check_formula(self, source_node: JsonNode, formula: str) -> str:
        try:
            parse_formula(formula)
        except FormulaError as error:
            source_node.raise_error(f"{error}.", "invalid-formula")
        return formula


def _index_by_name(list_node: JsonNode) -> dict[str, JsonNode]:
    entries: dict[str, JsonNode] = {}
    for entry in list_node:
        if entries.setdefault(entry.name, entry).value != entry.value:
            entry.raise_error("another entry has this name; rename one.", "duplicate-name")
    return entries
