"""The option that chooses a judge."""

import click

engine_option = click.option(
    "--engine",
    metavar="NAME",
    help="An engine (see `jevact engines`) or a profile in jevact.yaml. Also read from JEVACT_ENGINE.",
)
