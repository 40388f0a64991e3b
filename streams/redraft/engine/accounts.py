"""Decides which sure records are audited, by the group's accounts of errors.

A *draw* reads an account's credit, tosses the coin and charges any audit. It is atomic, and happens
once for each case. `learning/account.py` has the arithmetic.

The vault holds each account's totals. The review topics hold them too, a moment later: those are
the `logged` totals. Each draw takes the larger numbers of the two. That brings in refunds, and
repairs a vault that has lost data.
"""

import asyncio
import contextlib
import hashlib
import logging
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import pydantic

from redraft import host
from redraft.budget.bucket import BucketDown
from redraft.budget.vault import Held, Vault
from redraft.correction import review
from redraft.correction.job import Charge
from redraft.learning.account import Totals
from redraft.learning.experience import Experience
from redraft.learning.ledger import AccountName, account_of

log = logging.getLogger(__name__)

# A rebuilt account stays closed this long, so that the latest audits can reach their topic.
_REBUILDING_SECONDS = 5
# After a failure the vault is left alone this long, so that each record does not wait for it.
_RETRY_SECONDS = 1


class Place(NamedTuple):
    """Names one account in the vault."""

    agent: str
    step: str
    name: AccountName
    # It changes when the review topics are made anew, as they would never match the old totals.
    history: str = ""


def place_of(agent: str, step: str, experience: Experience, tenant: str) -> Place | None:
    """None if the step has no allowance."""
    name = experience.account_name(tenant)
    return name and Place(agent, step, name, experience.history)


@dataclass(frozen=True, slots=True)
class _State:
    # Seeds the coins, so that nobody who sends documents can know which will be audited.
    secret: str
    opens_at: float
    totals: Totals


class Draw(NamedTuple):
    # The chance that a sure record goes to a person.
    chance: float = 1
    is_out: bool = False
    charge: Charge | None = None


_STATE, _DRAW = pydantic.TypeAdapter(_State), pydantic.TypeAdapter(Draw)


class Accounts:
    def __init__(self, vault: Vault, secret: str | None = None) -> None:
        """With a `secret`, every run draws the same."""
        # As last seen. An account that is out of reach or is being rebuilt is left out.
        self.totals: dict[Place, Totals] = {}
        self._vault, self._secret = vault, secret
        self._turns: defaultdict[Place, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failed_at = -math.inf

    async def draw(
        self, place: Place, case: str, wish: float, is_sure: bool, logged: Totals | None
    ) -> Draw:
        """Draw whether a record goes out unreviewed. `wish` is the least chance of an audit.

        Only a sure record can go out, and none does while its account is out of reach.
        """
        async with self._turns[place]:
            if host.monotonic() - self._failed_at > _RETRY_SECONDS:
                # If only the reply was lost, the second try finds the draw, and so its charge.
                for _ in range(1 + is_sure):
                    with contextlib.suppress(BucketDown):
                        return await self._draw(place, case, wish, is_sure, logged)
                self._failed_at = host.monotonic()
            self.totals.pop(place, None)
            return Draw()

    def spare(self, place: Place) -> float:
        totals = self.totals.get(place)
        return account_of(*place.name[1:]).spare(totals) if totals else 1

    async def refresh(self, place: Place, logged: Totals | None) -> None:
        await self.draw(place, "", 1, False, logged)

    async def _draw(
        self, place: Place, case: str, wish: float, is_sure: bool, logged: Totals | None
    ) -> Draw:
        agent, step, name, history = place
        key, account = ":".join(map(str, (agent, step, history, *name))), account_of(*name[1:])
        id = hashlib.sha256(case.encode()).digest()[:12]
        held = await self._vault.swap(key, id, b"", Held())
        while not held.draw:
            if not (state := self._state(place, held.state, logged)):
                self.totals.pop(place, None)
                return Draw()
            is_open = host.now() >= state.opens_at
            draw = Draw(max(wish, account.least_chance(state.totals)) if is_open else 1)
            if is_drawn := is_sure and draw.chance < 1:
                coin = review.coin(case, state.secret.encode())
                totals, chance, is_out = account.draw(state.totals, wish, coin)
                charge = None if is_out else Charge(*name, totals.out, totals.level)
                state, draw = replace(state, totals=totals), Draw(chance, is_out, charge)
            new = Held(_STATE.dump_json(state), _DRAW.dump_json(draw) if is_drawn else b"")
            if new == held or (held := await self._vault.swap(key, id, held.state, new)) == new:
                if is_open:
                    self.totals[place] = state.totals
                else:
                    self.totals.pop(place, None)
                return draw
        return _DRAW.validate_json(held.draw)

    def _state(self, place: Place, held: bytes, logged: Totals | None) -> _State | None:
        """None if the account is lost, and the reviews have not all been read."""
        if held:
            state = _STATE.validate_json(held)
            return replace(state, totals=state.totals.merged(logged)) if logged else state
        if not logged:
            return None
        was_lost = any(logged.charged)
        if was_lost:
            log.warning(
                "an account of errors was lost, and is rebuilt", extra={"agent": place.agent}
            )
        opens_at = host.now() + _REBUILDING_SECONDS if was_lost else 0
        return _State(self._secret or host.token(), opens_at, logged)
