"""Finding the primary among the hosts of a connection string."""

import os
import re
from time import monotonic

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ._errors import BadValue, Error, Unavailable

# A database that has not been there for this long is taken for a mistake in its address.
_FIRST_CONNECT_PATIENCE = 60.0

# One silent host must leave time for the others.
_CONNECT_TIME_AMONG_SEVERAL = 3.0

# libpq gives a failed login no SQLSTATE. These are the server's words, PgBouncer's and its own.
_REFUSALS = re.compile(
    r'authentication failed|" does not exist|no such (user|database)|not permitted to log in'
    r"|permission denied for database|pg_hba\.conf|no password supplied|login rejected"
    r"|(unrecognized configuration|unsupported startup|invalid value for) parameter"
    r"|was required|certificate (verify|file)|private key file|does not match host name"
    r"|invalid (integer value|port number|\w+ value)|definition of service"
)

_UNREADABLE = (
    "the connection string must be key=value pairs, or a URL that begins with postgresql://"
    " and has its special characters percent-encoded"
)

Options = dict[str, str]


def split_hosts(conninfo: str, given: dict[str, str | int | None]) -> list[Options]:
    """One set of options for each host. libpq would always try them in the same order."""
    try:
        parsed = conninfo_to_dict(conninfo.strip(), **given)
    except psycopg.ProgrammingError as error:
        # libpq's other messages quote the text, which may hold a password.
        unknown = re.match(r'invalid connection option "\w+"', str(error))
        raise BadValue(unknown[0] if unknown else _UNREADABLE) from None
    options = {key: str(value) for key, value in parsed.items()} | {"client_encoding": "UTF8"}
    options.setdefault("fallback_application_name", "lockfence")

    # A service's hosts come before the variables, and only libpq can choose among them.
    has_service = "service" in options or "PGSERVICE" in os.environ
    if has_service:
        options.setdefault("target_session_attrs", "primary")
    environment = {} if has_service else os.environ
    lists = {
        key: text.split(",")
        for key in ("host", "hostaddr", "port")
        if "," in (text := options.get(key) or environment.get(f"PG{key.upper()}", ""))
    }
    if len({len(values) for values in lists.values()}) > 1:
        raise BadValue("the lists of hosts and ports differ in length")
    if not lists:
        return [options]

    # The link asks each server what it is. libpq would trust what a pooler remembers.
    options["target_session_attrs"] = "any"
    return [
        options | dict(zip(lists, values, strict=True))
        for values in zip(*lists.values(), strict=True)
    ]


class Hosts:
    """All of a client's connections go to the current host, so none stays with an old primary."""

    def __init__(self, options: list[Options]) -> None:
        self.options = options
        self.current = 0
        self._has_connected = False
        self._failing_since: float | None = None

    def in_turn(self) -> list[int]:
        count = len(self.options)
        return [(self.current + step) % count for step in range(count)]

    def connect_time(self, host: int, patience: float) -> float:
        if len(self.options) == 1 or "connect_timeout" in self.options[host]:
            return patience
        return min(patience, _CONNECT_TIME_AMONG_SEVERAL)

    def settle_on(self, host: int) -> None:
        self.current = host
        self._has_connected = True

    def move_on_from(self, host: int) -> None:
        if self.current == host:
            self.current = (host + 1) % len(self.options)

    def failure(self, reasons: list[str]) -> Error:
        """The error to raise when no host could be used."""
        message = "could not connect: " + "; ".join(reasons)
        # One standby's refusal must not end the wait for a primary that has served us.
        refusals = [_REFUSALS.search(reason) for reason in reasons]
        if all(refusals) or (any(refusals) and not self._has_connected):
            return Error(message, "08004")
        self._failing_since = self._failing_since or monotonic()
        if not self._has_connected and monotonic() > self._failing_since + _FIRST_CONNECT_PATIENCE:
            self._failing_since = None
            return Error(message, "08001")
        return Unavailable(message, "08001")
