"""The terminal: messages and progress on stderr, JSON on stdout. Users' text is never read as markup."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from rich.console import Console

_PLAIN_INTERVAL = 15.0


@cache
def console() -> Console:
    from rich.console import Console

    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    console().print(message)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"note: {record.getMessage()}")


NOTES = _Notes()
"""Shows what the library logs."""


def print_json(value: object) -> None:
    """Dataclasses and paths are converted, and NaN becomes null."""
    import msgspec

    typer.echo(msgspec.json.format(msgspec.json.encode(value, enc_hook=str)))


@contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a function of (label, share done). It moves a bar, or logs a plain line now and then."""
    if not console().is_terminal:
        last = time.monotonic()

        def log(label: str, done: float) -> None:
            nonlocal last
            if time.monotonic() - last >= _PLAIN_INTERVAL:
                last = time.monotonic()
                say(f"{label}: {done:.0%}")

        yield log
        return

    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, console=console(), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda label, done: bar.update(task, description=label, completed=done)
