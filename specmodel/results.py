"""The base class of results: immutable data that converts to JSON, tables and plots."""

import copy
import dataclasses
import inspect
import math
import pickle
import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from pydantic import BaseModel, ConfigDict
lazy from matplotlib.axes import Axes

from specmodel._utils.tables import Table as Table
from specmodel._utils.tables import format_tables
from specmodel._utils.text import Cell as Cell
from specmodel._utils.text import format_message
from specmodel.version import __version__

MAX_REPR_FIELDS = 4

#: Field metadata for large values, such as draws, that are omitted from JSON.
PYTHON_ONLY = {"python_only": True}
#: Field metadata for a result of the same class. In JSON it comes last, and has only its values.
NESTED_RESULT = {"is_nested_result": True}


class LazyMapping[Entry](Mapping[str, Entry]):
    """A read-only mapping that creates entries on access; creating all is slower than a fit."""

    def __init__(self, index: Mapping[str, int], create_entry: Callable[[int], Entry]) -> None:
        self._index = index
        self._create_entry = create_entry

    def __getitem__(self, name: str) -> Entry:
        return self._create_entry(self._index[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Provenance:
    """Where a result came from.

    Attributes:
        analysis: The name of the analysis or the job.
        digest: The digest of the model. For a variant of a likelihood, it covers the changes.
        spec_digest: The digest of the spec.
        version: The release of specmodel.
        options: Every option that can change the result, as JSON data.
        seed: The seed of the random numbers, or None if the analysis uses none.
    """

    version = __version__

    def __init__(
        self,
        analysis: str,
        options: BaseModel | Mapping[str, Any],
        digest: Callable[[], str],
        likelihood: Any = None,
        spec_digest: Callable[[], str] | None = None,
        load_likelihood: Callable[[], Any] | None = None,
    ) -> None:
        self.analysis = analysis
        self._options = options
        self._digest = digest  # Evaluated lazily, since it takes longer than a small fit.
        self._spec_digest = spec_digest or digest
        self._likelihood = likelihood
        self._load_likelihood = load_likelihood

    @property
    def digest(self) -> str:
        return self._digest()

    @property
    def spec_digest(self) -> str:
        return self._spec_digest()

    @property
    def options(self) -> dict[str, Any]:
        if isinstance(self._options, BaseModel):
            return self._options.model_dump(mode="json")
        return copy.deepcopy(dict(self._options))

    @property
    def seed(self) -> int | None:
        if isinstance(self._options, BaseModel):
            return getattr(self._options, "seed", None)
        return self._options.get("seed")

    @property
    def likelihood(self) -> Any:
        """The analysed likelihood, for plots that show more than the result holds, or None."""
        if self._load_likelihood is None:
            return self._likelihood
        likelihood = self._load_likelihood()
        return likelihood if likelihood.digest() == self.digest else None

    def _release_likelihood(self, load_likelihood: Callable[[], Any] | None) -> None:
        """Drop every reference to the model. `load_likelihood` rebuilds it for a plot."""
        self._digest, self._spec_digest = self.digest.__str__, self.spec_digest.__str__
        self._likelihood, self._load_likelihood = None, load_likelihood

    def to_dict(self) -> dict[str, Any]:
        """Return the `provenance` of a result's JSON."""
        keys = ("analysis", "digest", "version", "options", "seed")
        record = {key: getattr(self, key) for key in keys}
        if self._spec_digest is not self._digest and self.spec_digest != record["digest"]:
            record["spec_digest"] = self.spec_digest
        return record

    def __repr__(self) -> str:
        return repr(self.to_dict())

    def __deepcopy__(self, memo: dict[int, Any]) -> Provenance:
        return copy.copy(self)

    def __copy__(self) -> Provenance:
        duplicate = object.__new__(Provenance)
        vars(duplicate).update(vars(self))
        return duplicate

    def __reduce__(self) -> tuple[Any, ...]:
        # A likelihood holds no blind data, but the spec behind the digest functions does. The
        # options may hold an executor or a lambda, so their JSON form is pickled.
        digest, spec_digest = self.digest.__str__, self.spec_digest.__str__
        likelihood = self._likelihood if _is_picklable(self._likelihood) else None
        arguments = (digest, likelihood, spec_digest, self._load_likelihood)
        return Provenance, (self.analysis, self.options, *arguments), {"version": self.version}


class _JobOptions(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


def create_provenance(
    job: str,
    digest: Callable[[], str],
    spec_digest: Callable[[], str] | None = None,
    /,
    **options: Any,
) -> Provenance:
    """Return the provenance of a job that has no options class."""
    return Provenance(job, _JobOptions(**options), digest, spec_digest=spec_digest)


def _is_picklable(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except pickle.PicklingError, AttributeError, TypeError:  # a user's lambda or local function
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class Result:
    """The fields are the JSON keys. A sampled quantity KEY has its standard error in KEY_error."""

    warnings: tuple[str, ...] = ()
    provenance: Provenance | None = dataclasses.field(default=None, compare=False, repr=False)

    def __init_subclass__(cls) -> None:
        # `dataclass` would otherwise generate a `__repr__` that prints every value.
        if "__repr__" not in vars(cls):
            cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        """The class and its first few scalar fields, on one line."""
        names = [field.name for field in dataclasses.fields(self) if field.repr]
        ordered_names = dict.fromkeys([*inspect.get_annotations(type(self)), *names])
        items = [
            f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={reprlib.repr(value)}"
            for name in ordered_names
            if name in names and isinstance(value := getattr(self, name), str | int | float)
        ][:MAX_REPR_FIELDS]
        if self.warnings:
            items.append(f"{len(self.warnings)} warning{'s' * (len(self.warnings) > 1)}")
        return f"<{type(self).__name__}{': ' * bool(items)}{', '.join(items)}>"

    def __str__(self) -> str:
        """The tables, warnings and failures, as the command prints them."""
        lines = [format_tables(self.tables())]
        lines += [format_message("warning", warning) for warning in self.warnings]
        for name, reason in getattr(self, "failed", {}).items():
            lines.append(format_message("error", f"{name}: {reason}"))
        return "\n".join(filter(None, lines))

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON data, with null for NaN and infinite numbers."""
        fields = to_json_data(self)
        trailing_fields = {key: fields.pop(key) for key in ("warnings", "provenance")}
        return fields | trailing_fields

    def tables(self) -> list[Table]:
        """Return human-readable tables. By default, one row for each scalar field."""
        rows = [
            (field.name.replace("_", " "), value)
            for field in dataclasses.fields(self)
            if isinstance(value := getattr(self, field.name), str | int | float)
        ]
        return [Table("", ("quantity", "value"), rows)]

    # Plotting is a higher layer and slow to import, so it is imported on demand.

    def plot(self, ax: Axes | None = None, kind: str | None = None) -> Axes:
        """Draw on `ax`, or on a new figure. `kind` is one of `plot_kinds()`."""
        return import_module("specmodel.plots.views").plot_result(self, ax, kind)

    def plot_kinds(self) -> list[str]:
        """Return the names of this result's plots, the default first."""
        return list(import_module("specmodel.plots.views").get_views(self))

    def _repr_html_(self) -> str:
        markup = import_module("specmodel.reports.markup")
        return markup.format_notebook_html(self.tables(), self.warnings)


def to_json_data(value: Any) -> Any:
    """Convert results, mappings and arrays to the dicts, lists and numbers of strict JSON."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Provenance):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        fields = [f for f in dataclasses.fields(value) if not f.metadata.get("python_only")]
        data = {f.name: to_json_data(getattr(value, f.name)) for f in fields}
        for name in [f.name for f in fields if f.metadata.get("is_nested_result")]:
            nested = data.pop(name)
            omitted_keys = (name, "warnings", "provenance")
            data[name] = nested and {k: v for k, v in nested.items() if k not in omitted_keys}
        return data
    if isinstance(value, Mapping):
        return {key: to_json_data(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return to_json_data(value.tolist())
    return [to_json_data(item) for item in value]
