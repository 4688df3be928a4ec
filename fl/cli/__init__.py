"""The `fl` command.

Each file here without a leading underscore holds one `command`, named after the file, and an
`EXAMPLE` for its help. It imports what it needs only when it runs. _steps.py has the workflow's own
commands, which are hidden.
"""

import pkgutil
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fl import __version__
from fl.cli import _steps
from fl.errors import InputError, Interrupted


class _PlainHelp(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        """Typer escapes brackets for Rich whenever that is installed, even in plain help."""
        return super().get_help(ctx).replace("\\[", "[")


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
        epilog="`fl COMMAND --help` shows an example. To begin, try `fl init my-project`.",
        context_settings={"max_content_width": 100},
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for file in pkgutil.iter_modules(__path__):
        if not file.name.startswith("_"):
            module = import_module(f"{__name__}.{file.name}")
            example = "\n  ".join(["\b\nExample:", *module.EXAMPLE.splitlines()])
            app.command(file.name, cls=_PlainHelp, epilog=example)(module.command)
    for step in _steps.COMMANDS:
        # The rules of an earlier release pass options to `jobs`, which then says what to do.
        lenient = {"ignore_unknown_options": step is _steps.jobs}
        app.command(hidden=True, context_settings=lenient)(step)
    try:
        app(prog_name="fl")
    except (InputError, Interrupted, OSError) as error:
        sys.exit(f"Error: {error}")
    except Exception as error:
        from fl.settings.tracebacks import users_traceback

        if own := users_traceback(error):
            sys.exit(own)
        raise
