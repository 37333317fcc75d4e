import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.docs import pages

ROOT = Path(__file__).parents[2]
PAGES = [page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if pages.has_examples(page)]
PAGE_SECONDS = 300


def run(page, folder):
    """The status and output of a page's examples. Whatever they leave running is ended."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("JEVACT_")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = kept | {"PATH": path, "COLUMNS": "120", "NO_COLOR": "1", "PYTHONUNBUFFERED": "1"}
    log = folder / ".page.log"
    with log.open("w") as sink:
        command = [sys.executable, pages.__file__, page]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=sink, stderr=sink, process_group=0)
        try:
            return process.wait(PAGE_SECONDS), log.read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_as_shown(page, tmp_path):
    for name in ("docs", "policies"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    status, output = run(page, tmp_path)
    if status:
        pytest.fail(output, pytrace=False)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('```text title="a/b.txt"\none\n```\n```console\n$ cat a/b.txt\none\n$ false\n$ echo $?\n1\n```', None),
        ("```python\nx = 1\n```\n```python\nassert x == 1\n```\n```sh\nexit 9\n```", None),
        ("```console\n$ echo a \\\n  b; echo c\na ...\n...\nc\n```", None),
        ("```console\n$ echo one\ntwo\n```", "page.md:2"),
        ("```console\n$ echo one; echo two\none\n```", "page.md:2"),
        ("```console\n$ no-such-command\n...\n```", "status 127"),
        ("text\n\n```python\nassert False\n```", 'page.md", line 4'),
    ],
)
def test_a_page_fails_exactly_when_an_example_is_wrong(text, complaint, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(text + "\n")
    status, output = run(page, tmp_path)
    assert (status != 0) == bool(complaint), output
    assert (complaint or "") in output
