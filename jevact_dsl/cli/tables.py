"""Tables on the terminal. Nothing is wrapped or cut, so a pipe gets the same lines."""

from rich.cells import cell_len

from jevact_dsl.cli.output import printable, say
from jevact_dsl.evaluation.figures import Table


def one_line(text: str) -> str:
    """A name from a log must not start a line of its own."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def say_table(table: Table) -> None:
    if not table.rows:
        return
    lines = [[one_line(cell) for cell in row] for row in [table.headers, *table.rows]]
    widths = [max(map(cell_len, column)) for column in zip(*(line for line in lines if len(line) > 1), strict=True)]
    say()
    for number, line in enumerate(lines):
        cells = []
        for column, (cell, width) in enumerate(zip(line, widths, strict=False)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if column < table.names else padding + cell)
        say("  ".join(cells).rstrip(), bold=number == 0 or None, fg="cyan" if len(line) == 1 else None)
