"""`specmodel combine FILE...`."""

import argparse
import os
import sys

from specmodel._utils.findings import format_count, format_names
from specmodel.cli import output
from specmodel.cli.commands.convert import add_output_arguments, write_model
from specmodel.cli.parser import CommandParser, add_data_root_argument
from specmodel.editing.combine import build_combination
from specmodel.editing.rename import rename
from specmodel.errors import UsageError
from specmodel.loading.load import load


def add_arguments(parser: CommandParser) -> None:
    add = parser.add_argument
    help_text = "The models. PREFIX=FILE puts PREFIX_ before the names of that file's channels."
    add("files", metavar="FILE", nargs="+", help=help_text)
    help_text = "Rename a parameter, channel or sample, in every file or the one with that PREFIX."
    add("--rename", metavar="[PREFIX:]OLD=NEW", action="append", default=[], help=help_text)
    help_text = "Prefix these parameters too, so that they are not shared; * matches all but a POI."
    add("--separate", metavar="NAME", action="append", default=[], help=help_text)
    add("--mass", metavar="M", help="The value of $MASS in datacards.")
    add_data_root_argument(add)
    add_output_arguments(parser)


def execute_command(args: argparse.Namespace) -> int:
    inputs = [_split_prefix(argument) for argument in args.files]
    prefixes = [prefix for prefix, _ in inputs]
    renames: dict[str | None, dict[str, str]] = {}
    for argument in args.rename:
        old_name, _, new_name = argument.partition("=")
        if not (old_name and new_name):
            raise UsageError(f"--rename takes OLD=NEW, not {argument!r}")
        prefix, colon, unprefixed = old_name.partition(":")
        scope, old_name = (prefix, unprefixed) if colon and prefix in prefixes else (None, old_name)
        renames.setdefault(scope, {})[old_name] = new_name
    specs = [load(file, mass=args.mass) for _, file in inputs]
    specs = [
        rename(spec, renames[prefix]) if prefix and prefix in renames else spec
        for prefix, spec in zip(prefixes, specs, strict=True)
    ]
    combination = build_combination(specs, prefixes, renames.get(None, {}), args.separate)
    _print_shared_names("parameter", combination.shared_parameters)
    if combination.shared_measurements:
        _print_shared_names("auxiliary measurement", combination.shared_measurements)
    return write_model("combine", combination.spec, args)


def _print_shared_names(noun: str, names: list[str]) -> None:
    suffix = f": {format_names(names, len(names))}" if names else ""
    print(
        output.escape_unprintable(f"shared {format_count(len(names), noun)}{suffix}"),
        file=sys.stderr,
    )


def _split_prefix(argument: str) -> tuple[str | None, str]:
    prefix, _, file = argument.partition("=")
    return (prefix, file) if prefix and file and not os.path.exists(argument) else (None, argument)
