"""Lease locks with fencing tokens, kept by the lockfence extension of PostgreSQL."""

from ._asyncio import AsyncClient, AsyncLock
from ._errors import AlreadyHeld, BadValue, Busy, Closed, Error, LockLost, Unavailable
from ._threads import Client, Lock

__version__ = "2.0.0"

__all__ = [
    "AlreadyHeld",
    "AsyncClient",
    "AsyncLock",
    "BadValue",
    "Busy",
    "Client",
    "Closed",
    "Error",
    "Lock",
    "LockLost",
    "Unavailable",
]
