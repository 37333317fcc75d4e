"""`jevact export`. `jevact --help` imports this module, so the work is imported only when it runs."""

import json
import shlex
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import click

from jevact_dsl.judge import EngineError, install_command
from jevact_engines.kev import ENGINE, ONNX


@click.command()
@click.argument("checkpoint")
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--precision",
    type=click.Choice(["fp32", "int8"]),
    default="fp32",
    show_default=True,
    help="int8 is smaller and faster, and moves the answers: test it on your own runs.",
)
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="How to print the result.")
def export(checkpoint: str, directory: Path, precision: Literal["fp32", "int8"], form: str) -> None:
    """Convert Kev to ONNX, for --engine onnx:DIR.

    CHECKPOINT is a release such as kev4b, a folder, or a Hub repository. DIR must be new or empty.
    """
    if ENGINE.missing or ONNX.missing or not find_spec("onnx"):
        raise EngineError(f"`jevact export` needs more packages: {install_command('export')}")
    from jevact_engines.kev.capacity import size
    from jevact_engines.kev.export import export_checkpoint

    progress = partial(click.echo, err=True)
    manifest = export_checkpoint(checkpoint.removeprefix("kev:"), directory, precision, progress).model_dump()
    written = sum(file.stat().st_size for file in directory.iterdir())
    engine, drift = f"onnx:{directory}", manifest["drift"]
    if form == "json":
        click.echo(json.dumps({"engine": engine, "bytes": written, **manifest}, indent=2))
        return
    click.echo(
        f"Wrote {size(written)} in {precision}. Use it with --engine {shlex.quote(click.format_filename(engine))}"
    )
    click.echo(
        f"Drift from the checkpoint in fp32, over {drift['questions']} questions: at most {drift['max']:.1e}, "
        f"median {drift['median']:.1e}; {drift['changed_answers']} answers changed."
    )
