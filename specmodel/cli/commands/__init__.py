"""The commands that are not analyses. Each is a module of this package.

A module has `add_arguments(parser)`, and `execute_command(args)`, which returns the exit status.
Only the chosen one is imported.
"""

COMMANDS = {
    "init": "Write a starter spec",
    "validate": "Report every problem in one or more files",
    "inspect": "Summarise a model and print its likelihood",
    "run": "Run the analyses that a spec declares",
    "publish": "Write a spec together with its results",
    "verify": "Recompute the recorded results and compare",
    "report": "Write one HTML page with the model, its results and plots",
    "digest": "SHA-256 of the canonical model",
    "diff": "Say how two models differ",
    "convert": "Write a model in another format",
    "combine": "Join models into one",
    "prune": "Remove channels, samples or systematics",
}
#: Analyses whose command has additional arguments, and therefore its own module in this package.
CUSTOM_ANALYSIS_COMMANDS = ("select",)
