"""Each account's totals as the cases and lessons show them. They restore a lost account."""

import functools
from dataclasses import replace

from redraft.correction.job import Charge
from redraft.learning.account import Account, Totals

account_of = functools.lru_cache(maxsize=64)(Account)
# An account's owner, its `max_error` and its allowance.
AccountName = tuple[str, float, float]


class Ledger:
    def __init__(self) -> None:
        self.totals: dict[AccountName, Totals] = {}
        # By case: the audits that wait, and `is_wrong` of the lessons that came before their case.
        self._waiting: dict[str, tuple[Charge, float]] = {}
        self._early: dict[str, bool] = {}

    def ask(self, case: str, charge: Charge | None, chance: float) -> None:
        is_wrong = self._early.pop(case, None)
        if not charge:
            return
        account, name = account_of(charge.max_error, charge.allowance), charge[:3]
        totals = account.charged(self.totals.get(name, account.empty), chance, charge.level)
        # Records that went out after the latest audit are not known here, which only costs credit.
        self.totals[name] = replace(totals, out=max(totals.out, charge.out))
        self._waiting[case] = charge, chance
        if is_wrong is not None:
            self.label(case, is_wrong, was_asked=True)

    def label(self, case: str, is_wrong: bool, *, was_asked: bool) -> None:
        if found := self._waiting.pop(case, None):
            charge, chance = found
            account, name = account_of(charge.max_error, charge.allowance), charge[:3]
            self.totals[name] = account.decided(
                self.totals[name], chance, charge.level, is_wrong=is_wrong
            )
        elif not was_asked:
            self._early[case] = is_wrong
