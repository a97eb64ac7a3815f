"""The library's errors, and which of the server's are worth another try."""

import json
import logging
from collections.abc import Sequence

log = logging.getLogger("lockfence")

STALE_TOKEN = "LF001"
NO_QUORUM = "LF003"
NO_KEEPER = "LF004"
RUN_COMPLETE = "LF005"
ON_STANDBY = "25006"
NO_TRANSACTION = "25P01"
IN_TRANSACTION = "25001"
FAILED_TRANSACTION = "25P02"

# The classes are: connection trouble, rolled back, out of resources, cancelled or shutting down.
_TRANSIENT = (NO_QUORUM, NO_KEEPER, ON_STANDBY, "25P04", "08", "40", "53", "57")


class Error(Exception):
    """The base of the library's errors. Raised as itself when waiting would not help."""

    sqlstate: str | None = None

    def __init__(self, message: str, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate or self.sqlstate


class Busy(Error):
    """The lock was still held at the end of `wait`."""

    sqlstate = "55P03"


class LockLost(Error):
    """The lock may have another holder by now. Stop the work."""

    sqlstate = STALE_TOKEN


class Unavailable(Error):
    """The database could not serve the call in time."""

    sqlstate = "08006"


class AlreadyHeld(Error):
    """A block asked for a lock that it holds, so it would have waited for itself."""

    sqlstate = "40P01"


class Closed(Error):
    """The client has been closed."""

    sqlstate = "08003"

    def __init__(self, message: str = "the client is closed") -> None:
        super().__init__(message)


class BadValue(Error, ValueError):
    """The library or the server refuses an argument."""

    sqlstate = "22023"


def from_server(message: str, sqlstate: str | None) -> Error:
    """An error with no SQLSTATE is a broken connection."""
    if sqlstate is None or sqlstate.startswith(_TRANSIENT):
        return Unavailable(message, sqlstate)
    return (BadValue if sqlstate.startswith("22") else Error)(message, sqlstate)


def describe_locks(names: Sequence[str]) -> str:
    """Quotes the name so that it cannot forge a line of a log."""
    first = f"lock {json.dumps(names[0], ensure_ascii=False)}"
    return first if len(names) == 1 else f"{first} (one of a set of {len(names)})"
