"""From a path or URL to connections. A database's library is imported only here, when a store is made."""

import os
import re
from functools import partial
from pathlib import Path

from jevact_dsl import limits
from jevact_dsl.errors import InputError, StoreError
from jevact_dsl.files import user_path
from jevact_dsl.store.pool import Pool

IN_MEMORY = ":memory:"

_LIKE_A_URL = re.compile(r"^\s*[a-z][\w+]+:/|://|\bpassword\s*=", re.IGNORECASE)


def pool_for(location: str | Path, create: bool) -> Pool:
    """Connects to nothing yet. No error repeats the location, which may hold a password."""
    from jevact_dsl.store.sqlite import SqliteConnection, SqliteFile, SqliteFileConnection

    text = str(location)
    if text == IN_MEMORY:
        return Pool(SqliteConnection, 1)
    if text.startswith(("postgresql://", "postgres://")):
        pool = _postgres_pool(text)
    elif not text.strip() or "\0" in text or _LIKE_A_URL.search(text):
        raise InputError("a store is the path of a SQLite file, such as jevact.db, or a URL that begins postgresql://")
    else:
        file = SqliteFile(Path(os.path.realpath(user_path(text))), create)
        pool = Pool(partial(SqliteFileConnection, file), limits.STORE_CONNECTIONS)
    pool.close_for_each_fork()
    return pool


def _postgres_pool(url: str) -> Pool:
    try:
        from jevact_dsl.store.postgres import PostgresConnection, parse_url
    except ImportError as error:
        from jevact_dsl.judge import install_command

        raise StoreError(f"a PostgreSQL store needs psycopg ({error}): {install_command('postgres')}") from error
    return Pool(partial(PostgresConnection, parse_url(url)), limits.STORE_CONNECTIONS)
