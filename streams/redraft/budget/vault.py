"""Stores the accounts of errors that `engine/accounts.py` draws from, by compare-and-swap."""

from typing import NamedTuple, Protocol

# A case that comes again after this many others is drawn again, with the same coin.
REMEMBERED_DRAWS = 50_000

_SCRIPT = """
local state, draws, order = KEYS[1], KEYS[2], KEYS[3]
local case, old, new, draw, most = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
local now, known = redis.call('GET', state) or '', redis.call('HGET', draws, case) or ''
if new == '' or now ~= old or known ~= '' then return {now, known} end
redis.call('SET', state, new)
if draw ~= '' then
  redis.call('HSET', draws, case, draw)
  if redis.call('RPUSH', order, case) > most then
    redis.call('HDEL', draws, redis.call('LPOP', order))
  end
end
return {new, draw}
"""


class Held(NamedTuple):
    """Each is empty where there is none."""

    state: bytes = b""
    # How the case was drawn.
    draw: bytes = b""


class Vault(Protocol):
    async def swap(self, account: str, case: bytes, old: bytes, new: Held) -> Held:
        """Store `new`, if the state is still `old` and the case has no draw. Returns what is held.

        With an empty `new` it only reads. Raises `BucketDown`.
        """

    async def close(self) -> None: ...


class MemoryVault:
    def __init__(self) -> None:
        self._states: dict[str, bytes] = {}
        self._draws: dict[str, dict[bytes, bytes]] = {}

    async def swap(self, account: str, case: bytes, old: bytes, new: Held) -> Held:
        draws = self._draws.setdefault(account, {})
        held = Held(self._states.get(account, b""), draws.get(case, b""))
        if not new.state or held != Held(old):
            return held
        self._states[account] = new.state
        if new.draw:
            draws[case] = new.draw
        if len(draws) > REMEMBERED_DRAWS:
            del draws[next(iter(draws))]
        return new

    async def close(self) -> None:
        """It holds nothing open."""


class SharedVault:
    def __init__(self, url: str, group: str) -> None:
        from redraft.budget.script import Script  # Redis is slow to import.

        self._script, self._prefix = Script(url, _SCRIPT), f"redraft:{{{group}}}:errors"

    async def swap(self, account: str, case: bytes, old: bytes, new: Held) -> Held:
        keys = [f"{self._prefix}:{account}{ending}" for ending in ("", ":draws", ":order")]
        return Held(*await self._script.run(keys, case, old, *new, b"%d" % REMEMBERED_DRAWS))

    async def close(self) -> None:
        await self._script.close()
