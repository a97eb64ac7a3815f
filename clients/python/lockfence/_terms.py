"""What a caller asks for. Types are checked here, and the limits by the server."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from ._errors import BadValue

Duration = float | timedelta
Names = str | Iterable[str]


@dataclass(slots=True)
class Terms:
    names: tuple[str, ...]
    ttl: float
    wait: float
    grace: float
    progress_timeout: float
    shared: bool = False
    max_holders: int | None = None
    run: str | None = None


def read_text(label: str, value: object) -> str:
    if not isinstance(value, str):
        raise BadValue(f"{label} must be a string, not {type(value).__name__}")
    return value


def read_names(names: Names) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    distinct = tuple(dict.fromkeys(read_text("a lock's name", name) for name in listed))
    if not distinct:
        raise BadValue("there must be at least one name")
    return distinct


def _read_seconds(label: str, value: object) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise BadValue(f"{label} must be a number of seconds or a timedelta, not {value!r}")
    if not 0 <= seconds < math.inf:
        raise BadValue(f"{label} must be finite and not negative, but is {value!r}")
    return seconds


def _read_limit(label: str, value: Duration | None) -> float:
    return math.inf if value in (None, math.inf) else _read_seconds(label, value)


def read_terms(
    names: Names,
    ttl: Duration,
    wait: Duration | None,
    grace: Duration,
    progress_timeout: Duration | None,
    shared: bool = False,
    max_holders: int | None = None,
) -> Terms:
    if max_holders is not None and not isinstance(max_holders, int):
        raise BadValue(f"max_holders must be an integer, not {max_holders!r}")
    return Terms(
        names=read_names(names),
        ttl=_read_seconds("ttl", ttl),
        wait=_read_limit("wait", wait),
        grace=_read_seconds("grace", grace),
        progress_timeout=_read_limit("progress_timeout", progress_timeout),
        shared=bool(shared) or max_holders is not None,
        max_holders=max_holders,
    )
