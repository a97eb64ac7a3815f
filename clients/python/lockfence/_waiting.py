"""Asking for locks, and waiting for them, with `enqueue`.

The server keeps the places and their order. A request is in one call at a time. New requests go in
calls that do not sleep, and so do waiters when their `retry_in` is over. Only this client's first
waiters for each lock sleep on the server, so a handoff costs the same however many are behind.
"""

import asyncio
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

from ._claim import Claim
from ._errors import Busy, Error, Unavailable, describe_locks, from_server
from ._gather import Gatherer
from ._link import Link
from ._timing import ANSWER_TIME, aligned, retry_pause

_ENQUEUE = """
SELECT json_agg(json_build_array(state, token, retry_in, sqlstate, detail) ORDER BY ordinality)
FROM lockfence.enqueue(%s::jsonb, %s::float8 * interval '1 second') WITH ORDINALITY"""

# Waiters that come during a sleep have to poll until it ends, so it is short.
_LONGEST_SLEEP = 1.0

# Readers come in together.
_SHARED_FRONT = 64

# Each answer ends the sleep for all, and the call is sent again. Other waiters obey `retry_in`.
_MOST_SLEEPING_LINES = 256

_MOST_LATE_GRANTS = 2


class RunComplete(Exception):
    """The run has been done, so there is no grant."""


class _Answer(NamedTuple):
    state: str
    token: int | None
    retry_in: float
    sqlstate: str
    detail: str


class _Waiter:
    """Lets a claim's task be woken early: to ask again, or because the claim has a problem."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.is_nudged = False
        self._answer: asyncio.Future[_Answer] | None = None
        self._pause: asyncio.Future[None] | None = None

    async def ask(self, gatherer: Gatherer[_Answer]) -> _Answer:
        self.is_nudged = False
        self._answer = gatherer.submit(self.claim)
        return await self._answer

    async def pause(self, seconds: float) -> None:
        if not self.is_nudged and self.claim.problem is None:
            loop = asyncio.get_running_loop()
            self._pause = loop.create_future()
            timer = loop.call_later(min(seconds, self.claim.deadline - monotonic()), self.nudge)
            try:
                await self._pause
            finally:
                timer.cancel()

    def nudge(self) -> None:
        self.is_nudged = True
        if self._pause is not None and not self._pause.done():
            self._pause.set_result(None)

    def interrupt(self, problem: Error) -> None:
        self.claim.stop(problem)
        self.nudge()
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(problem)


def _line_of(claim: Claim) -> tuple[object, ...]:
    return (claim.terms.shared, *sorted(claim.terms.names))


def _request(claim: Claim, now: float) -> dict[str, Any]:
    terms = claim.terms
    request: dict[str, Any] = {**claim.identity, "ttl": terms.ttl, "grace": terms.grace}
    if terms.shared:
        request |= {"shared": True, "max_holders": terms.max_holders}
    if terms.run is not None:
        request["run"] = terms.run
    if now >= claim.deadline:
        request["queue"] = False
    return request


class Waiting:
    def __init__(self, call_link: Link, sleep_link: Link) -> None:
        self._call_link = call_link
        self._sleep_link = sleep_link
        self._asker = Gatherer(call_link, self._ask)
        self._sleeper = Gatherer(sleep_link, self._sleep)
        self._no_sleep_until = 0.0  # a server that is full refuses the sleeper's connection
        self._waiters: dict[Claim, _Waiter] = {}
        self._lines: dict[tuple[object, ...], dict[_Waiter, None]] = {}  # in order of arrival

    async def await_grant(self, claim: Claim) -> None:
        waiter = self._waiters[claim] = _Waiter(claim)
        key = _line_of(claim)
        line = self._lines.setdefault(key, {})
        line[waiter] = None
        limit = None
        if claim.deadline < float("inf"):
            limit = asyncio.get_running_loop().call_later(
                claim.terms.wait + ANSWER_TIME, self._give_up, claim
            )
        try:
            await self._ask_until_decided(waiter, line)
        finally:
            if limit is not None:
                limit.cancel()
            del self._waiters[claim], line[waiter]
            if line:
                self._nudge_front(line)
            else:
                del self._lines[key]

    def interrupt(self, claim: Claim, problem: Error) -> None:
        if claim in self._waiters:
            self._waiters[claim].interrupt(problem)

    def after_release(self, claim: Claim) -> None:
        if line := self._lines.get(_line_of(claim)):
            self._nudge_front(line)

    def _give_up(self, claim: Claim) -> None:
        cause = claim.last_failure or "no answer in time"
        message = f"could not ask for {describe_locks(claim.terms.names)}: {cause}"
        self.interrupt(claim, Unavailable(message, getattr(cause, "sqlstate", None)))

    async def _ask_until_decided(self, waiter: _Waiter, line: dict[_Waiter, None]) -> None:
        claim = waiter.claim
        failures = late_grants = 0
        while claim.problem is None:
            sleeps = claim.has_place and self._may_sleep(waiter, line)
            try:
                answer = await waiter.ask(self._sleeper if sleeps else self._asker)
                if answer.state == "refused":
                    raise from_server(answer.detail, answer.sqlstate)
            except Unavailable as error:
                if sleeps:
                    self._no_sleep_until = monotonic() + _LONGEST_SLEEP
                failures += 1
                claim.last_failure = error
                if failures > 1 and monotonic() >= claim.deadline:
                    raise
                waiter.is_nudged = False
                await waiter.pause(retry_pause(failures))
                continue
            failures, claim.last_failure = 0, None

            if answer.state == "done":
                raise RunComplete
            if answer.state == "held":
                raise Busy(f"{describe_locks(claim.terms.names)} is held: {answer.detail}")
            if answer.state == "granted":
                # The call may have slept through much of the lease. Repeating it renews that.
                late_grants += 1
                is_fresh = monotonic() < claim.sent_at + claim.terms.ttl / 3
                if claim.problem is None and (is_fresh or late_grants > _MOST_LATE_GRANTS):
                    return
            elif sleeps or not self._may_sleep(waiter, line):
                await waiter.pause(aligned(answer.retry_in))
        raise claim.problem

    @staticmethod
    def _front(line: dict[_Waiter, None]) -> list[_Waiter]:
        return list(islice(line, _SHARED_FRONT if next(iter(line)).claim.terms.shared else 1))

    def _may_sleep(self, waiter: _Waiter, line: dict[_Waiter, None]) -> bool:
        is_in_time = self._no_sleep_until <= monotonic() < waiter.claim.deadline
        return is_in_time and not self._sleeper.is_sending and waiter in self._front(line)

    def _nudge_front(self, line: dict[_Waiter, None]) -> None:
        for waiter in self._front(line):
            if waiter.claim.has_place:
                waiter.nudge()

    async def _ask(self, claims: list[Claim]) -> list[_Answer]:
        return await self._enqueue(self._call_link, claims, 0)

    async def _sleep(self, claims: list[Claim]) -> list[_Answer]:
        began = monotonic()
        wait = max(0, min(_LONGEST_SLEEP, *(claim.deadline - began for claim in claims)))
        answers = await self._enqueue(self._sleep_link, claims, wait)

        # A call that came back early with no news was not allowed to sleep, and obeys `retry_in`.
        if monotonic() >= began + wait or any(answer.state != "waiting" for answer in answers):
            for line in islice(self._lines.values(), _MOST_SLEEPING_LINES):
                self._nudge_front(line)
        return answers

    @staticmethod
    async def _enqueue(link: Link, claims: list[Claim], wait: float) -> list[_Answer]:
        sent_at = monotonic()
        requests = [_request(claim, sent_at) for claim in claims]
        for claim in claims:
            claim.unanswered_calls += 1
        rows = await link.send(_ENQUEUE, (requests, wait), wait + ANSWER_TIME)

        # Noted here, because the claim's task may have been cancelled by now.
        answers = [_Answer(*row) for row in rows]
        for claim, answer in zip(claims, answers, strict=True):
            claim.unanswered_calls -= 1
            claim.has_place = answer.state == "waiting"
            if answer.state == "granted":
                claim.token, claim.sent_at = answer.token, sent_at
        return answers
