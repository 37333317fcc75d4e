"""Diagnostics for a model, which has no use for the line numbers of a file that it never saw."""

from collections.abc import Sequence

from jevact_dsl.language import Diagnostic, DiagnosticReport, KeyPath, PolicyError, SourceFile, parse_yaml


def locate(text: str, diagnostics: Sequence[Diagnostic]) -> list[tuple[Diagnostic, KeyPath]]:
    """Each diagnostic with the last key that starts at or before it."""
    try:
        keys = parse_yaml(SourceFile("", text), DiagnosticReport()).keys if diagnostics else {}
    except PolicyError:
        keys = {}
    lines, located = text.split("\n"), []
    for diagnostic in diagnostics:
        place = sum(len(line) + 1 for line in lines[: diagnostic.line - 1]) + diagnostic.column - 1
        before = [(key.start, path) for path, key in keys.items() if key.start <= place]
        located.append((diagnostic, max(before, key=lambda entry: entry[0], default=(0, ()))[1]))
    return located


def describe(diagnostic: Diagnostic, path: KeyPath = ()) -> str:
    *_, line, carets, _ = diagnostic.render().rsplit(" = help: ", 1)[0].split("\n")
    where = f"{'.'.join(map(str, path))}: " if path else ""
    return "\n".join([where + diagnostic.message, line.partition("|")[2], carets.partition("|")[2], diagnostic.help])
