"""`specmodel inspect FILE`."""

import argparse

from specmodel.cli import output
from specmodel.cli.parser import CommandParser, add_source_arguments, load_source
from specmodel.inspection.inspect import inspect


def add_arguments(parser: CommandParser) -> None:
    add_source_arguments(parser)


def execute_command(args: argparse.Namespace) -> int:
    return output.print_result(inspect(load_source(args)), args)
