# A worker with SQLAlchemy and asyncio. It works on asyncpg too.
import asyncio

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import lockfence

engine = create_async_engine("postgresql+psycopg://")


async def bill() -> None:
    async with lockfence.AsyncClient() as locks, locks.hold("billing") as lock:
        async with AsyncSession(engine) as session, session.begin():
            await lock.guard(session)
            await session.execute(text("UPDATE invoices SET billed_by = 'sqlalchemy'"))


asyncio.run(bill())
