"""The commands that build on the served version."""

from typer import Typer

from dpipe_app.cli.multiscale import agents, groups, values, wavelets

app = Typer()
for module in (wavelets, groups, agents, values):
    app.add_typer(module.app)
