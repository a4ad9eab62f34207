"""Builds the `demur` command from its subcommands.

The modules here declare options and print results, and `files/` does the work on users' files. Each command
imports what it needs only when it runs, so that --help is quick. A command's docstring is its help.
"""

import typer

from demur.cli import audit, calibrations, episodes, file_commands, mutation, serve

cli = typer.Typer(
    help="Score how unsure a model's output is, and answer or abstain under a stated guarantee.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command in (
    serve.serve,
    file_commands.report,
    file_commands.calibrate,
    mutation.mutation,
    serve.openapi,
):
    cli.command()(_command)
cli.add_typer(audit.audit, name="audit")
cli.add_typer(calibrations.calibrations, name="calibrations")
cli.add_typer(episodes.episodes, name="episodes")
