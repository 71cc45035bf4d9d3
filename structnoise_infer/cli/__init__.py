"""The command line: arguments and display only.

Commands import the library when they run, so that `--help` needs neither numpy nor torch.
"""

import logging
import sys
from typing import Annotated

import typer

from structnoise_infer.cli import checking, denoising, display, measuring, models, setup
from structnoise_infer.errors import MEMORY_ADVICE, StructnoiseError, is_out_of_memory
from structnoise_infer.version import __version__
from structnoise_train import cli as training

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _commands in (denoising, measuring, checking, setup, training):
    app.add_typer(_commands.app)
app.add_typer(models.app, name="models")


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Remove stripes, ripple and streaks from scientific images, with per-pixel error bars."""


def main() -> None:
    logging.getLogger("structnoise").addHandler(display.NOTES)
    try:
        # On Windows typer would expand globs itself, and so name earlier results outright.
        app(prog_name="structnoise", windows_expand_args=False)
    except StructnoiseError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(error.exit_code)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        typer.echo(f"error: {MEMORY_ADVICE}", err=True)
        sys.exit(1)
