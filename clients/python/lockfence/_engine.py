"""All that a client does with the server, on three connections and one event loop.

An AsyncClient runs it on the caller's loop, and a Client on a thread of its own.
"""

import asyncio
import itertools
import os
import secrets
import socket
from contextlib import suppress
from time import monotonic

from ._claim import Claim
from ._endings import Endings
from ._errors import RUN_COMPLETE, STALE_TOKEN, Closed, Error, Unavailable
from ._hosts import Hosts, Options
from ._leases import Leases
from ._link import Link
from ._terms import Terms
from ._timing import ANSWER_TIME, persist, spawn
from ._waiting import Waiting

# How long a caller is kept waiting for what then goes on in the background.
_LEAVE_PATIENCE = 2.0
CLOSE_PATIENCE = 5.0

_LEADER = "SELECT holder FROM lockfence.watch(%s::json #>> '{}', NULL, '0')"

_FINISH = "SELECT lockfence.finish(%s::json #>> '{}', %s::json #>> '{}', %s::bigint)"

# The other half of _guarding.MARK_OPEN.
_HAVE_GUARDS_ENDED = """
SELECT pg_try_advisory_xact_lock(hashtextextended('lockfence', %s::bigint))"""

_IS_HELD = """
SELECT bool_and(lockfence.is_held(name, %s::bigint))
FROM json_array_elements_text(%s::json) AS name"""

_TOKENS = """
SELECT json_agg(json_build_array(name, token) ORDER BY token) FROM lockfence.grants
WHERE name = ANY (ARRAY(SELECT json_array_elements_text(%s::json)))"""


class Engine:
    def __init__(self, options: list[Options], holder: str | None) -> None:
        self.has_finished = asyncio.Event()
        self._holder = f"{socket.gethostname()}:{os.getpid()}" if holder is None else holder
        self._id_prefix = secrets.token_hex(12)
        self._id_numbers = itertools.count()

        hosts = Hosts(options)
        self._links = self._calls, sleeps, renewals = Link(hosts), Link(hosts), Link(hosts)
        self._waiting = Waiting(self._calls, sleeps)
        self._leases = Leases(renewals, self._calls, self._begin_ending)
        self._endings = Endings(self._calls)
        self._claims: set[Claim] = set()
        self._is_closing = asyncio.Event()

    def new_claim(self, terms: Terms) -> Claim:
        """May be called from any thread. Whatever then happens, call `leave`."""
        return Claim(terms, f"{self._id_prefix}-{next(self._id_numbers)}", self._holder)

    async def acquire(self, claim: Claim) -> None:
        if self._is_closing.is_set():
            raise Closed
        self._claims.add(claim)
        await self._waiting.await_grant(claim)
        claim.is_held = True
        self._leases.keep(claim)

    async def leave(self, claim: Claim) -> None:
        self._begin_ending(claim)
        if claim.ending is not None:
            await asyncio.wait([claim.ending], timeout=_LEAVE_PATIENCE)

    def _begin_ending(self, claim: Claim) -> None:
        claim.on_problem.clear()  # the ordinary end of a block is no news to its work
        claim.lose("its block has ended")
        if claim in self._claims and claim.ending is None:
            self._waiting.interrupt(claim, Closed("the caller has left"))
            self._leases.let_go(claim)
            claim.ending = spawn(self._end(claim))

    async def _end(self, claim: Claim) -> None:
        try:
            await self._endings.end(claim)
        except asyncio.CancelledError:
            # asyncio.run cancels every task at its end, and then lets them finish.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._endings.end(claim), _LEAVE_PATIENCE)
            raise
        finally:
            self._waiting.after_release(claim)
            self._claims.remove(claim)
            self._finish_if_drained()

    async def verify(self, claim: Claim) -> None:
        """Learns of a loss now, and not at the next renewal."""
        with suppress(Error):
            values = (claim.token, claim.terms.names)
            if not await persist(lambda: self._calls.query(_IS_HELD, *values), lambda: True):
                claim.lose("the server has ended the grant")

    async def finish(self, claim: Claim) -> bool:
        """False says that the work's own `complete` was rolled back."""
        return await self._ask_holding(
            claim, _FINISH, claim.terms.names[0], claim.terms.run, claim.token
        )

    async def have_guards_ended(self, claim: Claim) -> bool:
        return await self._ask_holding(claim, _HAVE_GUARDS_ENDED, claim.token)

    async def _ask_holding(self, claim: Claim, statement: str, *values: object) -> bool:
        try:
            return bool(
                await persist(
                    lambda: self._calls.query(statement, *values),
                    lambda: claim.find_problem() is not None,
                )
            )
        except Error as error:
            if error.sqlstate in (STALE_TOKEN, RUN_COMPLETE):
                claim.lose("the server ended the grant before the run was recorded")
            raise (claim.problem or error) from error.__cause__

    async def leader(self, name: str) -> str | None:
        limit = monotonic() + ANSWER_TIME
        holder: str | None = await persist(
            lambda: self._calls.query(_LEADER, name), lambda: monotonic() > limit
        )
        return holder

    async def grants(self, names: list[str]) -> list[tuple[str, int]] | None:
        """The live grants of these locks, oldest first, or None if the database is away."""
        try:
            return await self._calls.query(_TOKENS, names) or []
        except Unavailable:
            return None

    async def rest(self, seconds: float) -> None:
        """Sleeps, but not past `close`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._is_closing.wait()

    async def close(self, patience: float) -> None:
        """A lock whose block is still running is not released, since its work may still act."""
        if not self._is_closing.is_set():
            self._is_closing.set()
            self._endings.give_up_at = monotonic() + CLOSE_PATIENCE
            for claim in self._claims:
                if claim.is_held:
                    claim.lose("the client is closed")
                self._waiting.interrupt(claim, Closed())
            self._finish_if_drained()
        if patience > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self.has_finished.wait()

    def abandon(self) -> None:
        """Disconnects an engine whose loop has been closed."""
        for link in self._links:
            link.drop()

    def _finish_if_drained(self) -> None:
        if self._is_closing.is_set() and not self._claims:
            spawn(self._disconnect())

    async def _disconnect(self) -> None:
        for link in self._links:
            await link.close()
        self.has_finished.set()
