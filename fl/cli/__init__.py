"""The `fl` command.

Each file here without a leading underscore holds one `command`, named after the file, and imports
what it needs only when it runs. _steps.py has the workflow's own commands, which are hidden.
"""

import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from fl import __version__
from fl.cli import _steps
from fl.errors import InputError, Interrupted


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fl-gauntlet {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Does this defense hold against these attacks, on this data?"""


def main() -> None:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for file in pkgutil.iter_modules(__path__):
        if not file.name.startswith("_"):
            module = import_module(f"{__name__}.{file.name}")
            app.command(file.name)(module.command)
    for step in _steps.COMMANDS:
        # The rules of an earlier release pass options to `jobs`, which then says what to do.
        lenient = {"ignore_unknown_options": step is _steps.jobs}
        app.command(hidden=True, context_settings=lenient)(step)
    try:
        app(prog_name="fl")
    except (InputError, Interrupted, OSError) as error:
        sys.exit(f"Error: {error}")
