"""One member's share of a group's shards.

Members hold one shared lock, whose tokens put them in the same order for everyone. So each can work
out its share by itself. The shards' own locks keep two members apart while their views differ.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from ._claim import Claim
from ._errors import Busy, Unavailable
from ._lock import BaseLock
from ._runtime import Job
from ._terms import Terms

_INTERVAL = 0.5


class Share:
    def __init__(
        self, member: BaseLock, shards: Terms, serve: Callable[[Claim], Awaitable[None]]
    ) -> None:
        self._member = member
        self._runtime = member._runtime
        self._engine = member._runtime.engine
        self._shards = shards
        self._serve = serve
        self._running: dict[str, tuple[Claim, Job]] = {}
        self._errors: list[Exception | SystemExit] = []

    async def keep(self) -> None:
        try:
            while not self._errors:
                await self._member._check()
                await self._adjust()
                await self._runtime.call(self._engine.rest(_INTERVAL))
        finally:
            for claim, _ in self._running.values():
                claim.lose("this member is leaving its group")
            await self._runtime.join([job for _, job in self._running.values()])
            if self._errors:
                raise self._errors[0]

    async def _adjust(self) -> None:
        members = await self._runtime.call(self._engine.grants([self._member.name])) or []
        tokens = [token for _, token in members]
        if self._member.token not in tokens:
            return
        rank = tokens.index(self._member.token)
        each, remainder = divmod(len(self._shards.names), len(tokens))
        share = each + (rank < remainder)

        self._running = {name: pair for name, pair in self._running.items() if not pair[1].done()}
        mine = [claim for claim, _ in self._running.values() if claim.problem is None]
        for claim in mine[share:]:
            claim.lose("it is being handed to another member")
        if len(mine) < share:
            # Members begin at different places, so that they seldom want the same shard.
            free = await self._free_shards()
            first = len(free) * rank // len(tokens)
            for name in (free[first:] + free[:first])[: share - len(mine)]:
                claim = self._engine.new_claim(replace(self._shards, names=(name,), wait=0))
                self._running[name] = (claim, self._runtime.start(self._run(claim)))

    async def _free_shards(self) -> list[str]:
        others = [name for name in self._shards.names if name not in self._running]
        grants = await self._runtime.call(self._engine.grants(others))
        if grants is None:
            return []
        taken = {name for name, _ in grants}
        return [name for name in others if name not in taken]

    async def _run(self, claim: Claim) -> None:
        try:
            await self._serve(claim)
        except (Exception, SystemExit) as error:
            # A shard that could not be had is tried again in the next round.
            if claim.is_held or not isinstance(error, Busy | Unavailable):
                self._errors.append(error)
