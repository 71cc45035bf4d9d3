"""The commands that need the `train` extra. They import it only when they run, so `--help` stays light."""

import typer

from structnoise_train.cli import training, trials

app = typer.Typer()
app.add_typer(training.app)
app.add_typer(trials.app)
