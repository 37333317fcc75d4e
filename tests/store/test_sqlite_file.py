"""The SQLite file holds users' data, and may not be a store at all."""

import os
import random
import shutil
import sqlite3
import stat
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest

from jevact_dsl.errors import InputError
from jevact_dsl.store import Store, StoreError
from tests.store.helpers import add_hold, reserve, save, used


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "jevact.db")


def files_in(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mode) for path in folder.iterdir()}


def on_disk(folder):
    """Another process reads the files, since closing one here would drop this process's locks on it."""
    return subprocess.run(["cat", *folder.iterdir()], capture_output=True, check=True).stdout


@pytest.mark.parametrize("before", ["nothing", "an empty file", "a copied store", "a link"])
def test_only_the_owner_can_read_the_files(before, store, tmp_path, open_store):
    path = tmp_path / "jevact.db"
    old_mask = os.umask(0)
    try:
        if before == "an empty file":
            path.touch()
        elif before == "a copied store":
            store.ping()
            store.close()
            path.chmod(0o666)
        elif before == "a link":
            (tmp_path / "link").symlink_to(path)
            store = open_store(tmp_path / "link")
        save(store, "c1", "a")
    finally:
        os.umask(old_mask)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("jevact.db*")}
    assert modes == dict.fromkeys(["jevact.db", "jevact.db-wal", "jevact.db-shm"], 0o600)


@pytest.mark.parametrize("way", ["forgotten", "expired"])
def test_deleted_text_is_gone_from_the_disk(way, open_store, location, tmp_path, later):
    """Turns of many sizes are rewritten and interleaved, so that SQLite moves them from page to page."""
    brief, lasting = open_store(location, keep_days=1), open_store(location)
    chance = random.Random(0)
    lengths = Counter()
    for store, name in [(brief, "private"), (lasting, "staying")] * 20:
        with store.transaction() as transaction:
            for number in chance.choices(range(8), k=40):
                conversation = f"{name} {number}"
                lengths[conversation] += 2
                changed = range(lengths[conversation])[-chance.randint(2, 5) :]
                turns = {place: conversation * chance.choice([1, 2, 5, 10, 20, 40, 600]) for place in changed}
                transaction.save_turns(conversation, turns[changed[-1]], turns, lengths[conversation])
    add_hold(brief, conversation="private 0", arguments={"card": "private 0"})
    assert b"private" in on_disk(tmp_path)
    if way == "forgotten":
        for number in range(8):
            assert lasting.forget(f"private {number}")
            assert f"private {number}".encode() not in on_disk(tmp_path)
    else:
        later(hours=25)
        for _ in range(9):
            lasting.ping()
    assert b"private" not in on_disk(tmp_path)
    assert lasting.head("staying 0").startswith("staying 0")


def test_forgetting_says_so_if_a_reader_keeps_a_copy(store, location, tmp_path, impatient):
    save(store, "c1", "private")
    with closing(sqlite3.connect(location, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM jevact_turns").fetchall()
        with impatient(), pytest.raises(StoreError, match="Forget it again"):
            store.forget("c1")
    assert not store.forget("c1")
    assert b"private" not in on_disk(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        b"\n",
        b"name: payments\n" * 100,
        "CREATE TABLE orders (id)",
        "PRAGMA journal_mode = WAL; CREATE TABLE orders (id)",
        "PRAGMA application_id = 7",
    ],
    ids=["one byte", "text", "a database", "a database with a log", "an empty database"],
)
def test_a_file_that_is_no_store_is_left_untouched(content, store, location, tmp_path):
    if isinstance(content, bytes):
        (tmp_path / "jevact.db").write_bytes(content)
    else:
        with closing(sqlite3.connect(location)) as other:
            other.executescript(content)
    before = files_in(tmp_path)
    with pytest.raises(StoreError, match=r"jevact\.db cannot be used: .*(not a database|another program's database)"):
        store.ping()
    assert files_in(tmp_path) == before


def test_a_damaged_file_is_an_error(store, tmp_path):
    reserve(store, "r1", 5)
    store.close()
    path = tmp_path / "jevact.db"
    path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size, b"\xff"))
    with pytest.raises(StoreError, match="malformed"):
        used(store)


def test_a_store_recovers_when_its_folder_appears(open_store, tmp_path):
    store = open_store(tmp_path / "volume" / "what? 100%#.db")
    with pytest.raises(StoreError, match="no such folder"):
        store.ping()
    (tmp_path / "volume").mkdir()
    store.ping()
    assert (tmp_path / "volume" / "what? 100%#.db").stat().st_size
    with pytest.raises(StoreError, match="not a file"):
        open_store(tmp_path / "volume").ping()


def test_removing_the_file_resets_no_quota(open_store, tmp_path):
    folder = tmp_path / "volume"
    folder.mkdir()
    store = open_store(folder / "jevact.db")
    reserve(store, "r1", 5)
    shutil.move(folder, tmp_path / "elsewhere")
    folder.mkdir()
    for _ in range(2):
        with pytest.raises(StoreError, match="no such file"):
            used(store)
    folder.rmdir()
    shutil.move(tmp_path / "elsewhere", folder)
    assert used(store) == {"refund": 5}


def test_a_relative_path_stays_where_it_was(open_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store("jevact.db")
    monkeypatch.chdir(tmp_path.parent)
    store.ping()
    assert (tmp_path / "jevact.db").exists()


@pytest.mark.parametrize(
    "location", ["", "a\0b", "mysql://me:hunter2@db/x", "postgresql:/me:hunter2@db/x", "host=db password=hunter2"]
)
def test_what_is_neither_a_path_nor_postgresql_is_refused(location):
    with pytest.raises(InputError, match="path of a SQLite file") as raised:
        Store(location)
    assert "hunter2" not in str(raised.value)


def test_no_database_library_is_imported_until_a_store_is_made():
    program = """
import sys
import jevact_dsl.store
from jevact_dsl import Gate
assert not {"peewee", "psycopg"} & set(sys.modules)
sys.modules["psycopg"] = None
jevact_dsl.store.Store.temporary().ping()
jevact_dsl.store.Store("postgresql://127.0.0.1/jevact")
"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "StoreError: a PostgreSQL store needs psycopg" in error
    assert 'pip install ".[postgres]"' in error
