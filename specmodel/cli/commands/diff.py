"""`specmodel diff A B`."""

import argparse

from specmodel.cli import output
from specmodel.cli.parser import CommandParser, add_load_arguments, get_load_options
from specmodel.inspection.diff import diff
from specmodel.loading.load import load


def add_arguments(parser: CommandParser) -> None:
    parser.add_argument("old", metavar="A", help="The earlier model.")
    parser.add_argument("new", metavar="B", help="The later model; patches apply to this one only.")
    parser.add_argument("--check", action="store_true", help="Exit with 1 if the models differ.")
    add_load_arguments(parser)


def execute_command(args: argparse.Namespace) -> int:
    old = load(args.old, measurement=args.measurement, mass=args.mass)
    result = diff(old, load(args.new, **get_load_options(args)))
    output.print_result(result, args)
    return 1 if args.check and not result.same_model else 0
