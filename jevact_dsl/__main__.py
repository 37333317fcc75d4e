"""`python -m jevact_dsl` is the `jevact` command."""

from jevact_dsl.cli.main import run

run()
