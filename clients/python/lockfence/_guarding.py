"""Guarding a transaction through the caller's own driver or ORM, and reading its errors."""

from typing import Any

import psycopg
from psycopg.rows import tuple_row

from ._claim import Claim

# A guard under autocommit would end with its statement. This fails there, whatever the driver.
REQUIRE_TRANSACTION = "LOCK pg_catalog.pg_am IN ACCESS SHARE MODE"

# An ORM does not say when its transaction ends, but the server then drops this lock.
MARK_OPEN = """
SELECT pg_advisory_xact_lock_shared(hashtextextended('lockfence', CAST(%(token)s AS bigint)))"""

# Its start tells a transaction from the next. GUARD and COMPLETE return that too.
TRANSACTION_START = "SELECT extract(epoch FROM now())"

GUARD = f"""{TRANSACTION_START},
    count(lockfence.guard(name, CAST(%(token)s AS bigint)))
FROM unnest(CAST(%(names)s AS text[])) AS name"""

COMPLETE = f"""{TRANSACTION_START},
    count(lockfence.complete(name, CAST(%(run)s AS text), CAST(%(token)s AS bigint)))
FROM unnest(CAST(%(names)s AS text[])) AS name"""


def _has_base(value: object, *names: str) -> bool:
    """By name, since the library depends on no ORM."""
    return any(base.__name__ in names for base in type(value).__mro__)


def execute(db: Any, statement: str, claim: Claim) -> Any:
    """Returns an awaitable if the driver does."""
    values = {"names": list(claim.terms.names), "token": claim.token, "run": claim.terms.run}
    if isinstance(db, psycopg.Cursor | psycopg.AsyncCursor):
        db = db.connection
    if isinstance(db, psycopg.BaseConnection):
        # The connection's own kind of cursor may take other placeholders, or make other rows.
        kind: Any = psycopg.Cursor if isinstance(db, psycopg.Connection) else psycopg.AsyncCursor

        # A prepared statement may be missing, or be there already, behind a pooler.
        return kind(db, row_factory=tuple_row).execute(statement, values, prepare=False)
    if any(base.__module__.startswith("sqlalchemy.") for base in type(db).__mro__):
        from sqlalchemy import text

        return db.execute(text(statement % {key: f":{key}" for key in values}), values)
    if hasattr(db, "execute"):
        return db.execute(statement, values)
    with db.cursor() as cursor:
        return cursor.execute(statement, values)


def is_database_error(error: BaseException) -> bool:
    """Drivers and ORMs take these names from the DB-API. The last is asyncpg's lost connection."""
    return _has_base(error, "DatabaseError", "InterfaceError", "DBAPIError", "InternalClientError")


def sqlstate_of(error: BaseException) -> str | None:
    """An ORM's error has the driver's for its cause."""
    for source in (error, error.__cause__):
        if code := getattr(source, "sqlstate", None) or getattr(source, "pgcode", None):
            return str(code)
    return None
