"""`specmodel select FILE`, where FILE is a model or a table of simulated events."""

import argparse

from specmodel._utils.file_access import get_recorded_inputs, list_data_files, record_input
from specmodel._utils.files import format_json, write_atomically
from specmodel.analyses.select import SelectOptions
from specmodel.cli import flags, output
from specmodel.cli.analysis import AnalysisCommand
from specmodel.cli.parser import CommandParser, check_output_path, get_load_options
from specmodel.errors import UsageError
from specmodel.jobs.select_events import EventOptions, select_events
from specmodel.results import Result
from specmodel.selection.result import SelectResult

#: Datacards also end in .txt, so a .txt table is detected by its table-only options.
TABLE_SUFFIXES = (".csv", ".tsv", ".npy", ".npz", ".root")
_MODEL_COMMAND = AnalysisCommand("select")
_TABLE_FIELDS = {
    name: field
    for name, field in EventOptions.model_fields.items()
    if name not in SelectOptions.model_fields
}


def add_arguments(parser: CommandParser) -> None:
    _MODEL_COMMAND.add_arguments(parser)
    add = parser.add_argument
    add("background", metavar="BACKGROUND", nargs="?", help="A table, if FILE is the signal's.")
    add(
        "-o",
        "--output",
        metavar="FILE",
        type=check_output_path,
        help="Write the selection as a spec.",
    )
    add("--to", choices=("counting", "binned"), default="counting", help="The kind of that spec.")
    flags.add_flags(
        parser, _TABLE_FIELDS, shared=(), title="if FILE is a table of simulated events"
    )


def execute_command(args: argparse.Namespace) -> int:
    with flags.collect_options(args) as parsed_options:
        table_options = sorted(parsed_options.keys() & _TABLE_FIELDS.keys())
    if table_options or args.background or args.file.lower().endswith(TABLE_SUFFIXES):
        for option in get_load_options(args):
            raise UsageError(f"--{option} is for a model, and not for a table of events.")
        for path in filter(None, (args.file, args.background)):
            record_input(path)
        options = {
            key: parsed_options[key]
            for key in parsed_options.keys() - {"workers", "toys", "executor"}
        }
        result: Result = select_events(args.file, args.background, **options)
    else:
        result = _MODEL_COMMAND.compute_result(args)
    if args.output:
        if not isinstance(result, SelectResult):
            raise UsageError("a spec belongs to one model; name a point of the patch set.")
        write_atomically(args.output, format_json(result.spec(args.to)))
        output.print_copied_files(list_data_files(get_recorded_inputs()), to_stderr=True)
    return output.print_result(result, args)
