"""Runs the examples of one Markdown page in the current folder: `python pages.py PAGE`.

A block with `title="FILE"` is written to that file. Python blocks share one namespace. In a console block each `$ `
line runs in bash, and its output must be the lines below it, in which `...` stands for anything.
"""

import re
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

COMMAND_SECONDS = 120


class Block(NamedTuple):
    language: str
    title: str | None
    text: str
    line: int


def blocks_of(page):
    for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if token.type == "fence":
            title = re.search(r'title="([^"]+)"', token.info)
            yield Block((token.info.split() or [""])[0], title and title[1], token.content, token.map[0] + 1)


def has_examples(page):
    return any(block.language in ("python", "console") for block in blocks_of(page))


def commands_of(block):
    """Each command, with its line in the page and its expected output. A line that ends in a backslash goes on."""
    found = list(re.finditer(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE))
    if not found or block.text[: found[0].start()].strip():
        sys.exit(f"line {block.line}: a console block starts with `$ `")
    return [(match[1], block.line + 1 + block.text.count("\n", 0, match.start()), match[2]) for match in found]


def matches(expected, output):
    """A `...` on a line of its own may also stand for no line at all."""
    expected, output = (
        "".join(f"{line.rstrip()}\n" for line in text.strip("\n").splitlines()) for text in (expected, output)
    )
    pieces = re.split(r"(?m)^ *\.\.\.\n|\.\.\.", expected)
    # An atomic group takes each piece at its first place, so a mismatch cannot take exponential time.
    middle = "".join(f"(?>.*?{re.escape(piece)})" for piece in pieces[1:-1])
    ending = f".*{re.escape(pieces[-1])}" if pieces[1:] else ""
    return re.fullmatch(re.escape(pieces[0]) + middle + ending, output, re.DOTALL) is not None


def run_console(block, page):
    status = 0
    for command, line, expected in commands_of(block):
        # A pipe would stay open for as long as a server that the command leaves in the background.
        with tempfile.TemporaryFile("w+", encoding="utf-8") as sink:
            script = f"(exit {status}); {command}"
            status = subprocess.call(
                ["bash", "-c", script], stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, timeout=COMMAND_SECONDS
            )
            sink.seek(0)
            output = sink.read()
        # Status 1 is a block or a failed test. A worse one must not hide behind a bare wildcard.
        hidden = "Traceback (most recent call last)" in output or (status > 1 and expected.strip() == "...")
        if hidden or not matches(expected, output):
            sys.exit(f"{page}:{line}: $ {command}\n--- expected\n{expected}--- got, with status {status}\n{output}")


def run_page(page):
    # Dataclasses and pydantic look a class's module up by name.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[0] = str(Path.cwd())
    for block in blocks_of(page):
        if block.title:
            Path(block.title).parent.mkdir(parents=True, exist_ok=True)
            Path(block.title).write_text(block.text, encoding="utf-8")
        if block.language == "python":
            exec(compile("\n" * block.line + block.text, str(page), "exec"), module.__dict__)
        elif block.language == "console":
            run_console(block, page)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
