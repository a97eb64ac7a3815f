"""Giving back whatever a claim has on the server: its place, and its grant."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from ._claim import Claim
from ._errors import Error, Unavailable, describe_locks, log
from ._gather import Gatherer
from ._leases import send_grants
from ._link import Link
from ._timing import ANSWER_TIME, persist

_WITHDRAW = """
SELECT json_agg(token ORDER BY ordinality) FROM lockfence.withdraw(%s::jsonb) WITH ORDINALITY"""

_RELEASE = """
SELECT json_agg(released ORDER BY ordinality)
FROM lockfence.release_all(ARRAY(SELECT json_array_elements_text(%s::json)),
                           ARRAY(SELECT json_array_elements_text(%s::json)::bigint))
WITH ORDINALITY"""

_FAIL = """
SELECT lockfence.fail(%s::json #>> '{}', %s::json #>> '{}', %s::bigint, %s::json #>> '{}')"""

_LONGEST_DETAIL = 1024


def _printable(text: str) -> str:
    """PostgreSQL's text holds no NUL and no lone surrogate."""
    return text[:_LONGEST_DETAIL].replace("\0", " ").encode(errors="replace").decode()


class Endings:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._withdrawer = Gatherer(link, self._withdraw)
        self._releaser = Gatherer(link, self._release)
        self.give_up_at = float("inf")

    async def end(self, claim: Claim) -> None:
        """Tries until the server would have ended it all by itself."""
        is_unsure = claim.has_place or claim.unanswered_calls > 0
        limit = monotonic() + claim.terms.ttl + claim.terms.grace if is_unsure else claim.latest_end

        def is_too_late() -> bool:
            return monotonic() > min(limit, self.give_up_at)

        try:
            # First, since a call that is still on its way would ask anew after a release.
            if is_unsure:
                await self._try_withdraw(claim, is_too_late)
            if claim.token is None:
                return
            if not (claim.failure and await self._try_fail(claim, claim.failure, is_too_late)):
                await persist(lambda: self._releaser.submit(claim), is_too_late)
        except Error as error:
            log.warning("%s is left to its lease: %s", describe_locks(claim.terms.names), error)

    async def _try_withdraw(self, claim: Claim, is_too_late: Callable[[], bool]) -> None:
        try:
            token = await persist(lambda: self._withdrawer.submit(claim), is_too_late)
        except Unavailable:
            raise
        except Error:
            return  # a bad name, for one, which enqueue has refused too
        claim.token = token or claim.token

    async def _try_fail(self, claim: Claim, failure: str, is_too_late: Callable[[], bool]) -> bool:
        values = (claim.terms.names[0], claim.terms.run, claim.token, _printable(failure))
        with suppress(Error):
            await persist(lambda: self._link.query(_FAIL, *values), is_too_late)
            return True
        return False

    async def _withdraw(self, claims: list[Claim]) -> list[int | None]:
        requests = [claim.identity for claim in claims]
        tokens: list[int | None] = await self._link.send(_WITHDRAW, (requests,), ANSWER_TIME)
        return tokens

    async def _release(self, claims: list[Claim]) -> list[bool]:
        return await send_grants(self._link, _RELEASE, claims, ANSWER_TIME)
