"""A file that a command writes is replaced whole, or stays as it was."""

import os
import resource
import stat
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevact_dsl.errors import OutputError
from jevact_dsl.files import StagedFiles, write_text
from tests.compiler.storage import Desk
from tests.evaluation import shop


@contextmanager
def disk_full_after(size):
    """No file can grow beyond this many bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def inputs(tmp_path):
    """A policy, its runs and an engine, as a command takes them."""
    policy, runs = shop.write_policy(tmp_path), shop.write_runs(tmp_path, [shop.run(shop.refund())] * 40)
    return policy, runs, "--engine", shop.recorded(policy, runs)


@pytest.mark.parametrize(("command", "option"), [("replay", "--decisions"), ("replay", "--report"), ("tune", "-o")])
@pytest.mark.parametrize("earlier", [True, False])
def test_a_full_disk_changes_nothing_and_the_error_names_the_file(jevact, inputs, tmp_path, command, option, earlier):
    arguments = command, *inputs, option, tmp_path / "output"
    if earlier:
        assert jevact(*arguments).exit_code == 0
    before = contents(tmp_path)
    with disk_full_after(30):
        result = jevact(*arguments)
    assert (result.exit_code, result.stderr) == (2, f"error: cannot write {tmp_path / 'output'}: File too large\n")
    assert contents(tmp_path) == before


def test_a_compile_that_cannot_write_one_file_replaces_none_and_can_be_run_again(jevact, tmp_path):
    desk = Desk(jevact, tmp_path)
    assert desk.compile().exit_code == 0
    for path in desk.out.glob("*.yaml"):
        path.write_text("# mine\n")
    (desk.out / "coverage.md").write_text("mine\n")
    before = contents(desk.out)
    assert desk.once("--force").exit_code == 0
    written = contents(desk.out)
    for name, content in before.items():
        (desk.out / name).write_bytes(content)

    with disk_full_after(max(len(written[name]) for name in written if written[name] != before[name]) - 1):
        result = desk.once("--force")
    assert (result.exit_code, f"cannot write {desk.out}" in result.stderr, contents(desk.out)) == (2, True, before)
    assert (desk.once("--force").exit_code, contents(desk.out)) == (0, written)


@pytest.mark.parametrize("room", [20, 400])
def test_a_recording_that_met_a_full_disk_is_resumed(jevact, inputs, tmp_path, room):
    policy, runs, *_ = inputs
    recording = tmp_path / "new.jsonl"
    with disk_full_after(room):
        result = jevact("replay", *inputs, "--record", recording)
    assert result.exit_code in (2, 3) and f"cannot write {recording}" in result.stderr
    resumed = jevact("replay", *inputs, "--record", recording, "--decisions", "-")
    replayed = jevact("replay", policy, runs, "--engine", f"recorded:{recording}", "--decisions", "-")
    assert (resumed.exit_code, replayed.exit_code, replayed.stdout) == (0, 0, resumed.stdout)


def test_a_link_is_followed_and_permissions_are_kept(jevact, inputs, tmp_path):
    link, target = tmp_path / "latest", tmp_path / "private"
    target.touch(0o600)
    link.symlink_to(target)
    assert jevact("replay", *inputs, "--decisions", link).exit_code == 0
    assert link.is_symlink() and len(target.read_text().splitlines()) == 40
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(pipe, "through")
        assert (reader.read(), pipe.is_fifo()) == ("through", True)


@given(texts=st.lists(st.text("aé\n").map(lambda text: text * 500), min_size=1, max_size=3), room=st.integers(3, 9000))
def test_files_written_together_are_all_new_or_all_old(tmp_path_factory, texts, room):
    folder = tmp_path_factory.mktemp("together")
    new = {str(number): text for number, text in enumerate(texts)}
    for name in new:
        (folder / name).write_text("old")
    try:
        with disk_full_after(room), StagedFiles() as files:
            for name, text in new.items():
                files.write(folder / name, text)
    except OutputError:
        assert max(len(text.encode()) for text in texts) > room
        assert contents(folder) == dict.fromkeys(new, b"old")
    else:
        assert contents(folder) == {name: text.encode() for name, text in new.items()}


def test_an_init_that_cannot_write_one_file_replaces_none(jevact, tmp_path):
    shop.write_policy(tmp_path)
    folder = tmp_path / "starter"
    arguments = "init", "--tools", tmp_path / "tools.json", "-o", folder, "--force"
    assert jevact(*arguments).exit_code == 0
    largest = max(map(len, contents(folder).values()))
    for path in folder.iterdir():
        path.write_text("mine")
    with disk_full_after(largest - 1):
        result = jevact(*arguments)
    assert (result.exit_code, f"cannot write {folder}" in result.stderr) == (2, True)
    assert list(contents(folder).values()) == [b"mine"] * 3
