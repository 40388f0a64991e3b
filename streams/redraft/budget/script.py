"""Runs one Lua script on Redis or Valkey."""

import asyncio
from collections.abc import Sequence
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import MovedError, ReadOnlyError, RedisClusterException, RedisError

from redraft.budget.bucket import BucketDown


class Script:
    """The script must be safe to run twice."""

    def __init__(self, url: str, text: str) -> None:
        self._url, self._text = url, text
        self._connect(Redis)

    async def close(self) -> None:
        await self._redis.aclose()

    async def run(self, keys: Sequence[str], *arguments: bytes) -> Any:
        """Raises `BucketDown`."""
        task, client = asyncio.current_task(), self._redis
        cancels = task.cancelling() if task else 0
        try:
            try:
                reply = await self._script(keys=keys, args=arguments)
            except (MovedError, ReadOnlyError) as error:
                # Only a cluster says MOVED. After a failover, the same name leads to a new primary.
                if client is self._redis:
                    self._connect(RedisCluster if isinstance(error, MovedError) else type(client))
                    await client.aclose()
                reply = await self._script(keys=keys, args=arguments)
        except (RedisError, RedisClusterException, OSError) as error:
            raise BucketDown(f"Redis at REDRAFT_REDIS_URL does not answer: {error}") from None
        finally:
            # redis-py sends under asyncio.wait_for, which in Python 3.11 can swallow a
            # cancellation. The waiter would then keep a whole rebalance waiting.
            if task and task.cancelling() > cancels:
                raise asyncio.CancelledError
        return reply

    def _connect(self, kind: Any) -> None:
        # One retry replaces a connection that went stale.
        self._redis = kind.from_url(
            self._url, socket_timeout=2, socket_connect_timeout=2, retry=Retry(NoBackoff(), 1)
        )
        self._script = self._redis.register_script(self._text)
