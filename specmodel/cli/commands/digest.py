"""`specmodel digest FILE`."""

import argparse

from specmodel.cli import output
from specmodel.cli.parser import CommandParser, add_source_arguments, load_source
from specmodel.results import create_provenance
from specmodel.spec.digest import digest


def add_arguments(parser: CommandParser) -> None:
    add_source_arguments(parser)


def execute_command(args: argparse.Namespace) -> int:
    value = digest(load_source(args))
    if args.json:
        origin = create_provenance("digest", lambda: value).to_dict()
        output.print_json({"digest": value, "warnings": [], "provenance": origin})
    else:
        print(value)
    return 0
