"""The options that choose a judge, and record it."""

import click

engine_option = click.option(
    "--engine",
    metavar="NAME",
    help="An engine (see `jevact engines`) or a profile in jevact.yaml. Also read from JEVACT_ENGINE.",
)
reviewer_option = click.option("--reviewer", metavar="NAME", help="Another engine or profile, for the second opinion.")
record_option = click.option("--record", metavar="FILE", help="Save the judge's answers, for --engine recorded:FILE.")
