"""One request for a lock, and then its lease.

A lease is counted from when the call that set it was sent. The server starts its count later, so
its lease outlasts ours. The engine's loop writes the fields, and any thread may call the methods.
"""

import asyncio
import os
from collections.abc import Callable
from time import monotonic

from ._errors import Error, LockLost, describe_locks
from ._terms import Terms

# The rest of the lease is for the work to stop in, and for clocks that drift.
_TRUSTED_PART = 0.85


class Claim:
    def __init__(self, terms: Terms, request_id: str, holder: str) -> None:
        self.terms = terms
        self.identity = {"id": request_id, "holder": holder, "names": terms.names}
        self.pid = os.getpid()
        self.deadline = monotonic() + terms.wait

        # What the server has, or may have.
        self.unanswered_calls = 0
        self.has_place = False
        self.token: int | None = None
        self.sent_at = 0.0

        self.is_held = False  # the caller has been given the lock
        self.has_left = False
        self.failure: str | None = None  # what the work of a run raised
        self.ending: asyncio.Task[None] | None = None
        self.progressed_at = 0.0
        self.last_failure: Error | None = None
        self.problem: Error | None = None  # why the wait or the lease is over; never taken back
        self.on_problem: list[Callable[[], object]] = []
        self.renewal: asyncio.TimerHandle | None = None

    @property
    def trusted_until(self) -> float:
        return self.sent_at + self.terms.ttl * _TRUSTED_PART

    @property
    def latest_end(self) -> float:
        return self.sent_at + self.terms.ttl + self.terms.grace

    @property
    def lost_at(self) -> float:
        return self.latest_end if self.terms.grace else self.trusted_until

    def is_in_doubt(self) -> bool:
        return self.find_problem() is None and monotonic() >= self.trusted_until

    def find_problem(self) -> Error | None:
        """Reads the clock, since the timers of a process that was paused have not fired yet."""
        if os.getpid() != self.pid:
            self.lose("it belongs to the parent process")
        elif monotonic() >= self.lost_at:
            self.expire()
        return self.problem

    def expire(self) -> None:
        cause = f" ({self.last_failure})" if self.last_failure else ""
        self.lose(f"its lease was not renewed in time{cause}")

    def lose(self, reason: str) -> None:
        if self.problem is None:
            self.stop(LockLost(f"{describe_locks(self.terms.names)} is lost: {reason}"))

    def stop(self, problem: Error) -> None:
        if self.problem is None:
            self.problem = problem
            for tell in tuple(self.on_problem):
                tell()
