"""`jevact engines`: what is installed, and what each engine needs."""

from typing import Any

import click

from jevact_dsl.cli.output import format_option, say, say_json, warn
from jevact_dsl.judge import Engine, EngineError, install_command
from jevact_dsl.judge.registry import installed_engines


@click.command("engines")
@format_option
def command(as_json: bool) -> None:
    """List the installed engines, their settings and what each needs."""
    entries = []
    for name, engine in sorted(installed_engines().items()):
        if isinstance(engine, EngineError):
            warn(f"warning: {engine}")
        else:
            entries.append(_entry(name, engine))
    if as_json:
        say_json({"engines": entries})
        return
    width = max((len(entry["usage"]) for entry in entries), default=0) + 2
    for entry in entries:
        say(entry["usage"].ljust(width) + entry["summary"])
        if entry["settings"]:
            say(" " * width + f"settings: {', '.join(entry['settings'])}", dim=True)
        if entry["missing"]:
            remedy = f": {entry['install']}" if entry["install"] else ""
            say(" " * width + f"needs {', '.join(entry['missing'])}{remedy}", fg="yellow")


def _entry(name: str, engine: Engine) -> dict[str, Any]:
    missing = engine.missing
    return {
        "name": name,
        "usage": f"{name}:{engine.target}" if engine.target else name,
        "summary": engine.summary,
        "settings": [setting.name for setting in engine.settings],
        "ready": not missing,
        "needs": list(engine.needs),
        "missing": missing,
        "install": install_command(engine.extra) if engine.extra else None,
    }
