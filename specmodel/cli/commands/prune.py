"""`specmodel prune FILE --channel NAME --sample NAME --systematic NAME --below SIZE`."""

import argparse
import sys

from specmodel._utils.findings import format_count, format_names
from specmodel.cli import output
from specmodel.cli.commands.convert import add_output_arguments, write_model
from specmodel.cli.parser import CommandParser, add_source_arguments, load_source
from specmodel.editing.prune import prune
from specmodel.spec.model import Spec

_NAME_FLAG_HELP = {
    "channel": "Remove a channel; * matches any text. All of these may be repeated.",
    "sample": "Remove a sample from every channel.",
    "systematic": "Remove a parameter, group or modifier, keeping its nominal effect.",
    "type": "Remove the modifiers of a type.",
}


def add_arguments(parser: CommandParser) -> None:
    add_source_arguments(parser)
    add = parser.add_argument
    for flag, help_text in _NAME_FLAG_HELP.items():
        add(f"--{flag}", metavar="NAME", action="append", default=[], help=help_text)
    add("--modifier", dest="systematic", metavar="NAME", action="append", help="As --systematic.")
    help_text = "Remove systematics that change each bin of a sample by less than this fraction."
    add("--below", metavar="SIZE", type=float, help=help_text)
    help_text = "Remove samples whose yield at the start values is under this fraction of each bin."
    add("--samples-below", metavar="SIZE", type=float, help=help_text)
    add_output_arguments(parser)


def execute_command(args: argparse.Namespace) -> int:
    spec = load_source(args)
    names = {f"{flag}s": getattr(args, flag) for flag in _NAME_FLAG_HELP}
    pruned = prune(spec, **names, below=args.below, samples_below=args.samples_below)
    sizes = zip(_count_parts(spec).items(), _count_parts(pruned).values(), strict=True)
    removed = ", ".join(
        format_count(max(before - after, 0), noun) for (noun, before), after in sizes
    )
    print(output.escape_unprintable(f"removed {removed}"), file=sys.stderr)
    already_fixed = {name for name, parameter in spec.parameters.items() if parameter.fixed}
    fixed = [name for name, parameter in pruned.parameters.items() if parameter.fixed]
    if args.systematic and (newly_fixed := [name for name in fixed if name not in already_fixed]):
        print(
            output.escape_unprintable(f"fixed at nominal values: {format_names(newly_fixed)}"),
            file=sys.stderr,
        )
    return write_model("prune", pruned, args)


def _count_parts(spec: Spec) -> dict[str, int]:
    samples = [sample for channel in spec.channels.values() for sample in channel.samples.values()]
    return {
        "channel": len(spec.channels),
        "sample": len(samples),
        "modifier": sum(len(sample.modifiers) for sample in samples),
        "parameter": len(spec.parameters),
    }
