"""`jevact init`: write a starter policy."""

from pathlib import Path
from shlex import quote

import click

from jevact_dsl.cli.logs import Logs, tool_files_option
from jevact_dsl.cli.output import format_option, say, say_json, warn
from jevact_dsl.errors import InputError


@click.command("init")
@tool_files_option
@click.option(
    "--logs", multiple=True, metavar="RUNS", help="Recorded runs, for the tools and their records. May be repeated."
)
@click.option("-o", "--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder.")
@click.option("--force", is_flag=True, help="Overwrite the folder's policy, tests and tools.")
@format_option
def command(tool_files: tuple[str, ...], logs: tuple[str, ...], output: Path, force: bool, as_json: bool) -> None:
    """Write a starter policy for your tools, with its first tests.

    Only tool schemas, field names and types are taken from the logs. If part of them is unusable, the rest is used
    and the exit code is 2.
    """
    from jevact_dsl.authoring.starter.writing import make_starter, refuse_to_overwrite, write_starter

    runs = Logs(logs)
    with runs.tool_files(tool_files) as schemas:
        if not force:
            refuse_to_overwrite(output, schemas)
        starter = make_starter(schemas, runs.usable())
    if runs.problems and not starter.records:
        raise InputError("the logs gave no records, so nothing was written; correct them, or leave out --logs")
    written = [str(path) for path in write_starter(starter, output, schemas)]
    for name, fault in starter.faults.items():
        effect = "its arguments have no types" if name in starter.tools.reads else "its calls are blocked"
        warn(f"warning: {name}: {fault}; until that is corrected {effect}")
    found = {**starter.tools._asdict(), "records": starter.records}
    if as_json:
        say_json({"files": written, **found, "problems": len(runs.problems)})
    else:
        for heading, names in found.items():
            say(f"{heading.replace('handoffs', 'hand-offs') + ':':<11}{', '.join(names) or 'none'}")
        say(f"Wrote {', '.join(written)}.")
        say(f"Check that no read changes anything, then run: jevact test {quote(str(output))}")
    runs.finish()
