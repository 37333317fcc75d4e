"""A real PostgreSQL server on loopback. Tests are skipped if none is installed, and fail if it will not start."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

PASSWORD = "s3cret-of-the-store"
_START_SECONDS = 120


class Postgres:
    def __init__(self, programs, folder, durable):
        self._programs = programs
        self._folder = folder
        self._durable = durable
        self._numbers = itertools.count()
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        # PostgreSQL refuses to run as root.
        self._as_user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        (folder / "password").write_text(PASSWORD)
        if self._as_user:
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")
        options = ["--no-sync", "--no-locale", "-E", "UTF8", "-U", "jevact", "-A", "password", "--pwfile", "password"]
        if self._run("initdb", "-D", "data", *options).wait():
            self._fail()

    def url(self, database="postgres"):
        return f"postgresql://jevact:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def connect(self, url=None):
        import psycopg

        return psycopg.connect(url or self.url(), autocommit=True, connect_timeout=10)

    def start(self):
        import psycopg

        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", f"fsync={self._durable}"]
        options = [part for setting in settings for part in ("-c", setting)]
        self._process = self._run("postgres", "-D", "data", "-p", str(self.port), *options)
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError), self.connect():
                return
            time.sleep(0.05)
        self._fail()

    def stop(self):
        """At once, as in a crash: the next start recovers from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(_START_SECONDS)

    def _run(self, program, *arguments):
        with (self._folder / "log").open("ab") as log:
            command = [self._programs / program, *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **self._as_user)

    def _fail(self):
        pytest.fail(f"PostgreSQL did not start:\n{(self._folder / 'log').read_text(errors='replace')[-2000:]}")


@contextmanager
def postgres_server(*, durable=False):
    """Without `durable` the server does not wait for the disk, which only a loss of power would show."""
    pytest.importorskip("psycopg")
    # Debian keeps the server's programs off the PATH.
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("needs PostgreSQL's initdb on PATH")
    # Not under pytest's own folder or TMPDIR, which the server's user may be unable to enter.
    with tempfile.TemporaryDirectory(prefix="jevact-postgres-", dir="/tmp") as folder:
        server = Postgres(Path(initdb).resolve().parent, Path(folder), durable)
        try:
            server.start()
            yield server
        finally:
            server.stop()
