"""Flags generated from the declared options of an analysis, which validates their values."""

import argparse
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from specmodel.cli.parser import CommandParser, check_output_path
from specmodel.errors import UsageError
from specmodel.options import Options, get_stored_type
lazy from specmodel._utils.workers import connect_to_dask

OPTION_PREFIX = "option:"


def _parse_positive_integer(text: str) -> int:
    value = _parse_value(text)
    if not isinstance(value, int | float) or not value >= 1 or value % 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(value)


#: Every command that computes accepts these, so that one script can pass them to all.
SHARED_FLAGS: dict[str, dict[str, Any]] = {
    "poi": {"metavar": "NAME", "action": "append", "help": "Parameter of interest, where used."},
    "toys": {
        "metavar": "N",
        "type": _parse_positive_integer,
        "help": "Toys in each ensemble, where used.",
    },
    "seed": {"metavar": "N", "type": int, "help": "Seed, where random numbers are used."},
    "workers": {
        "metavar": "N",
        "type": _parse_positive_integer,
        "help": "Cores to use; by default all.",
    },
}


def add_flags(
    parser: CommandParser,
    fields: Mapping[str, FieldInfo],
    shared: Iterable[str] = SHARED_FLAGS,
    title: str = "computing",
) -> None:
    """Add a flag for each field that has a command-line form, and the `shared` flags."""
    group = parser.add_argument_group(title)
    for name, field in fields.items():
        if name == "executor" or (settings := _get_flag_settings(get_stored_type(field))) is None:
            continue
        help_text = field.description or ""
        if settings.get("action") in ("append", "extend"):
            help_text += " May be repeated."
        if type(field.default) in (int, float, str):
            help_text += f" Default: {field.default}."
        group.add_argument(
            "--" + name.replace("_", "-"),
            dest=OPTION_PREFIX + name,
            default=argparse.SUPPRESS,
            help=help_text.replace("%", "%%"),
            **settings,
        )
    for name in shared:
        if name not in fields:
            group.add_argument(
                f"--{name}",
                dest=OPTION_PREFIX + name,
                default=argparse.SUPPRESS,
                **SHARED_FLAGS[name],
            )
    if shared:
        group.add_argument(
            "--scheduler",
            metavar="ADDRESS",
            help="Run on the Dask cluster with this scheduler address.",
        )


def add_override_flags(parser: CommandParser) -> None:
    """Add the flags that override an option in each declared analysis that has it."""
    add_flags(parser, Options.model_fields)


def add_plot_flags(parser: CommandParser) -> None:
    parser.add_argument(
        "--plot",
        metavar="FILE",
        type=check_output_path,
        help="Also draw the result (.png, .pdf, .svg).",
    )
    parser.add_argument("--plot-kind", metavar="KIND", help="Which plot, if there are several.")


@contextmanager
def collect_options(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yield the options in `args` as keywords. A Dask client stays open inside the block."""
    options = {}
    for key, value in vars(args).items():
        if key.startswith(OPTION_PREFIX):
            is_pairs = isinstance(value, list) and isinstance(value[0], tuple)
            options[key.removeprefix(OPTION_PREFIX)] = _merge_pairs(value) if is_pairs else value
    if args.scheduler is None:
        yield options
        return
    with connect_to_dask(args.scheduler) as executor:
        yield options | {"executor": executor}


def _merge_pairs(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values and values[name] != value:
            raise UsageError(f"{name!r} is given both {values[name]!r} and {value!r}; keep one.")
        values[name] = value
    return values


def _get_flag_settings(annotation: Any) -> dict[str, Any] | None:
    """Return `add_argument` keywords for a type, or None if it has no command-line form."""
    members = _list_union_members(annotation)
    containers = {get_origin(member): get_args(member) for member in members}
    if dict in containers:
        parse = _get_value_parser(containers[dict][1])
        return {"action": "append", "type": _create_pair_parser(parse), "metavar": "NAME=VALUE"}
    if item_types := containers.get(tuple) or containers.get(list):
        if _get_value_parser(item_types[0]) is str:
            return {"action": "append", "metavar": "NAME"}
        return {"action": "extend", "type": _parse_items, "metavar": "X[,X...]"}
    if members == [bool]:
        return {"action": argparse.BooleanOptionalAction}
    parsable_types = [
        member for member in members if member in (str, int, float, Path) or _is_model(member)
    ]
    if not parsable_types:
        choices = containers.get(Literal)
        return choices and {"choices": choices, "type": type(choices[0])}  # type: ignore
    if parsable_types == [str]:
        return {"metavar": "NAME"}
    metavar = {str: "NAME", int: "N", float: "X", Path: "FILE"}.get(parsable_types[0], "JSON")
    return {"type": _get_value_parser(annotation), "metavar": metavar}


def _list_union_members(annotation: Any) -> list[Any]:
    """Return the members of a union type, without None and without `Annotated` metadata."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _list_union_members(arguments[0])
    if origin in (Union, UnionType):
        return [member for argument in arguments for member in _list_union_members(argument)]
    return [] if annotation is type(None) else [annotation]


def _is_model(annotation: Any) -> bool:
    return (
        get_origin(annotation) is None
        and isinstance(annotation, type)
        and issubclass(annotation, BaseModel)
    )


def _get_value_parser(annotation: Any) -> Callable[[str], Any]:
    members = _list_union_members(annotation)
    if any(get_origin(member) in (tuple, list) for member in members):
        return lambda text: items[0] if len(items := _parse_items(text)) == 1 else items
    return str if set(members) <= {str, Path} else _parse_value


def _parse_value(text: str) -> Any:
    """Parse `text` as a number (1e4 is a valid count) or as JSON; else return it unchanged."""
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _parse_items(text: str) -> list[Any]:
    return [
        _parse_value(item) for item in ([text] if text.startswith(("[", "{")) else text.split(","))
    ]


def _create_pair_parser(parse: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    def parse_pair(text: str) -> tuple[str, Any]:
        name, _, value = text.rpartition("=")
        if not name.strip() or not value:
            raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
        return name.strip(), parse(value.strip())

    return parse_pair
