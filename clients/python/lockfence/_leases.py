"""Renewing the leases that are held, on a connection that does nothing else."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic

from ._claim import Claim
from ._errors import Error
from ._gather import Gatherer
from ._link import Link
from ._timing import ANSWER_TIME, aligned, retry_pause, spawn

_RENEW = """
SELECT json_agg(renewed ORDER BY ordinality)
FROM lockfence.renew_all(ARRAY(SELECT json_array_elements_text(%s::json)),
                         ARRAY(SELECT json_array_elements_text(%s::json)::bigint))
WITH ORDINALITY"""

_SHORTEST_TRY = 0.25
_PROGRESS_POLL = 0.1


async def send_grants(
    link: Link, statement: str, claims: list[Claim], patience: float
) -> list[bool]:
    """Calls `renew_all` or `release_all`, and says for each claim whether all of it was live."""
    names = [name for claim in claims for name in claim.terms.names]
    tokens = [claim.token for claim in claims for _ in claim.terms.names]
    results = iter(await link.send(statement, (names, tokens), patience))
    return [sum(next(results) for _ in c.terms.names) == len(c.terms.names) for c in claims]


class Leases:
    def __init__(self, link: Link, spare: Link, end: Callable[[Claim], None]) -> None:
        self._link = link
        self._spare = spare
        self._end = end
        self._renewers = {
            way: Gatherer(way, partial(self._send, way), self._patience) for way in (link, spare)
        }
        self._held: set[Claim] = set()

    def keep(self, claim: Claim) -> None:
        claim.progressed_at = monotonic()
        self._held.add(claim)
        self._schedule(claim)

    def let_go(self, claim: Claim) -> None:
        self._held.discard(claim)
        if claim.renewal is not None:
            claim.renewal.cancel()

    def _schedule(self, claim: Claim) -> None:
        self._look_again(claim, aligned(claim.sent_at + claim.terms.ttl / 3 - monotonic()))

    def _look_again(self, claim: Claim, delay: float) -> None:
        claim.renewal = asyncio.get_running_loop().call_later(delay, self._when_due, claim)

    def _when_due(self, claim: Claim) -> None:
        now = monotonic()
        if claim.has_left:
            self._end(claim)  # a signal has interrupted its caller on the way out
        if claim.problem is not None:
            return
        if now < claim.progressed_at + claim.terms.progress_timeout:
            spawn(self._renew(claim))
        elif now < claim.trusted_until:
            self._look_again(claim, min(_PROGRESS_POLL, claim.trusted_until - now))
        else:
            claim.lose(f"the work reported no progress for {claim.terms.progress_timeout:g} s")

    async def _renew(self, claim: Claim) -> None:
        alarm = asyncio.get_running_loop().call_later(claim.lost_at - monotonic(), claim.expire)
        failures = 0
        try:
            while claim.find_problem() is None:
                # A server that is full refuses a new connection, but still serves an open one.
                is_shut_out = self._link.could_not_connect and self._spare.is_connected
                link = self._spare if is_shut_out and failures % 2 else self._link
                try:
                    if await self._renewers[link].submit(claim):
                        break
                    claim.lose("the server has ended the grant")
                except Error as error:
                    # A holder has its lease to lose, so it tries again whatever the error.
                    failures += 1
                    claim.last_failure = error
                    await asyncio.sleep(retry_pause(failures, min(claim.terms.ttl / 10, 1)))
        finally:
            alarm.cancel()
        if claim.problem is None:
            claim.last_failure = None
            self._schedule(claim)

    def _patience(self) -> float:
        """A dead connection must leave time for more tries, but a slow server needs its time."""
        shortest = min((claim.terms.ttl for claim in self._held), default=0)
        return min(max(shortest / 6, _SHORTEST_TRY) * (1 + self._link.failures), ANSWER_TIME)

    async def _send(self, link: Link, claims: list[Claim]) -> list[bool]:
        sent_at = monotonic()
        results = await send_grants(link, _RENEW, claims, self._patience())
        for claim, is_renewed in zip(claims, results, strict=True):
            if is_renewed:
                # Work that waited for the verdict could not report progress meanwhile.
                if monotonic() >= claim.trusted_until:
                    claim.progressed_at = monotonic()
                claim.sent_at = sent_at
        return results
