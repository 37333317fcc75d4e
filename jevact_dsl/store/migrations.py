"""The tables, as the numbered steps that build them. A store's format is the number of steps that it has had.

A released step never changes: add another. All run in one transaction, so a store is never between formats.
"""

from collections.abc import Callable

import peewee
from peewee import BigAutoField, BlobField, CompositeKey, DoubleField, IntegerField, TextField
from playhouse.migrate import SchemaMigrator

from jevact_dsl.store.connection import Connection


def _padding(database: peewee.Database) -> BlobField:
    """A column that makes the ones after it erasable. Users' text always comes after one.

    When SQLite moves the start of a row to another page, it may leave a copy that `secure_delete` never blanks. What
    does not fit in a page goes to overflow pages, which are never moved, and are blanked when the row is deleted.
    """
    if isinstance(database, peewee.SqliteDatabase):
        return BlobField(constraints=[peewee.SQL(f"DEFAULT (zeroblob({database.page_size}))")])
    return BlobField(null=True)


def _first_tables(migrator: SchemaMigrator) -> None:
    is_sqlite = isinstance(migrator.database, peewee.SqliteDatabase)

    class Table(peewee.Model):
        class Meta:
            database = migrator.database
            legacy_table_names = False

    class JevactFormat(Table):
        version = IntegerField()

        class Meta:
            primary_key = False

    class JevactTurns(Table):
        conversation = BlobField()
        start = IntegerField()
        expires = DoubleField(index=True)
        padding = _padding(migrator.database)
        head = BlobField()
        turns = BlobField()

        class Meta:
            primary_key = CompositeKey("conversation", "start")

    class JevactCounters(Table):
        counter = BlobField(primary_key=True)
        name = BlobField()
        since = DoubleField()
        totals = BlobField()

        class Meta:
            without_rowid = is_sqlite

    class JevactReservations(Table):
        reservation = BlobField()
        counter = BlobField()
        at = DoubleField()
        tool = BlobField()
        amount = TextField()
        expires = DoubleField(index=True)

        class Meta:
            primary_key = CompositeKey("counter", "at", "reservation")
            indexes = ((("reservation", "counter"), True),)
            without_rowid = is_sqlite

    class JevactReturns(Table):
        counter = BlobField(index=True)
        reservation = BlobField()

        class Meta:
            primary_key = False

    class JevactHolds(Table):
        number = BigAutoField()
        hold = BlobField(unique=True)
        call_key = BlobField(index=True)
        conversation = BlobField(null=True, index=True)
        status = TextField()
        created = DoubleField()
        lifetime = DoubleField()
        expires = DoubleField()
        kept_until = DoubleField(index=True)
        decided = DoubleField(null=True)
        padding = _padding(migrator.database)
        details = BlobField()
        decided_by = BlobField(null=True)
        reason = BlobField(null=True)
        used_by = BlobField(null=True)

        class Meta:
            indexes = ((("status", "expires"), False),)

    migrator.database.create_tables(Table.__subclasses__(), safe=False)
    JevactFormat.insert(version=0).execute()


STEPS: list[Callable[[SchemaMigrator], None]] = [_first_tables]


def stored_format(connection: Connection) -> int:
    """The store's format, which is 0 before the first step. Raises for one that this release does not know."""
    return checked_format(connection) if connection.has_table("jevact_format") else 0


def checked_format(connection: Connection) -> int:
    match connection.execute("SELECT version FROM jevact_format"):
        case [(int(version),)] if version <= len(STEPS):
            return version
        case [(int(version),)]:
            raise connection.failure(
                f"is from a newer release of jevact: it has format {version}, and this release knows formats up to "
                f"{len(STEPS)}. Upgrade jevact"
            )
        case _:
            raise connection.failure("is damaged: it has no format version")


def migrate(connection: Connection, deadline: float) -> None:
    """Brings the store to this release's format, unless another process does so first."""
    connection.begin_migrating(deadline)
    migrator = SchemaMigrator.from_database(connection.database)
    try:
        for step in STEPS[stored_format(connection) :]:
            step(migrator)
    except peewee.PeeweeException as error:
        raise connection.failure(f"cannot be set up: {str(error).splitlines()[0]}") from error
    connection.execute("UPDATE jevact_format SET version = ?", [len(STEPS)])
    connection.commit()
