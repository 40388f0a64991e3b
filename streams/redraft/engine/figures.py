"""How each bound and account stands, as the metrics, the page, `status` and `eval` show it."""

import math
from dataclasses import dataclass, replace

from redraft.correction.task import Task
from redraft.engine.accounts import Place, place_of
from redraft.engine.runtime import Runtime
from redraft.learning.account import Totals
from redraft.learning.ledger import account_of
from redraft.learning.router import EVERYONE

# Why more records go to a person than the score and the audit call for.
SLOWED = {
    "unproved": "no threshold is proved yet, so every record goes to a person",
    "withdrawn": "the audit found too many wrong records, so every record goes to a person",
    "audits_overdue": "too many audits wait, so every record goes to a person: decide them",
    "account_lost": "the account in Redis is out of reach or is being rebuilt, so every record "
    "goes to a person",
    "audits_hold_credit": "waiting audits tie up the allowance: decide them, or raise it",
    "errors_spent_credit": "wrong records have used up the credit, which right ones earn back",
    "wrong_copies": "copies of wrong documents are too much of the stream, so every record goes "
    "to a person",
    "suspect": "the latest audits found several wrong records, so more are audited",
    "new_version": "the prompt or model is new, so more records are audited for a while",
}
_MOST_TENANTS = 50
# An account counts as slowing the stream once it forces this many times the usual audits.
_HELD_BACK = 2


@dataclass(frozen=True, slots=True)
class Figures:
    step: str
    # With `per_tenant`.
    tenant: str | None
    max_error: float
    # The confidence from which records go out unreviewed. It is 1 while none is proved.
    threshold: float
    withdrawals: int
    # The share of about the latest thousand scored records that went out. Estimated from audits.
    automatic_share: float | None
    audits_waiting: int
    # A key of `SLOWED`.
    slowed: str | None
    allowance: float | None
    # With an allowance: the records that went out, and how many of those may be wrong.
    unreviewed: int | None = None
    wrong_at_most: int | None = None
    certified_error: float | None = None
    credit: float | None = None

    @property
    def whose(self) -> str:
        tenant = "" if self.tenant is None else f", tenant `{self.tenant or '(none)'}`"
        return f"`{self.step}`{tenant}"

    def in_words(self) -> list[tuple[str, str]]:
        """Each figure with its label, as every screen and command shows it."""
        bound = f"at most {percent(self.max_error)} wrong"
        proved = f"from a confidence of {self.threshold:g}" if self.threshold < 1 else "not proved"
        rows = [("The bound", f"{bound}, {proved}")]
        if self.automatic_share is not None:
            rows.append(("Going out unreviewed now", f"about {percent(self.automatic_share)}"))
        if self.credit is not None:
            wrong = f"at most {self.wrong_at_most:,} wrong of {self.unreviewed:,}"
            credit = f"{math.floor(self.credit):,} wrong records"
            rows.append(("Certified so far", f"{wrong} ({percent(self.certified_error or 0)})"))
            rows.append(("Credit left", f"{credit}, with an allowance of {self.allowance:,.0f}"))
        if self.slowed:
            rows.append(("Slowed", SLOWED.get(self.slowed, self.slowed)))
        return rows


def percent(share: float) -> str:
    """A share as text. It is never rounded to 0% or to 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.001 else "over 99.9%"
    return f"{round(100 * share, 0 if 0.1 <= share <= 0.99 else 1):g}%"


async def refresh(agent: str, task: Task, runtime: Runtime) -> None:
    """Bring the latest reviews into the step's accounts, and see what other workers have drawn."""
    experience = runtime.experience(agent, task)
    for owner in experience.bounds(_MOST_TENANTS):
        if place := place_of(agent, task.name, experience, owner):
            await runtime.accounts.refresh(place, experience.logged(place.name))


def figures_of(agent: str, task: Task, runtime: Runtime) -> list[Figures]:
    """The step's figures. With `per_tenant`, one set for each tenant that lately sent documents."""
    if not (task.review and task.review.max_error):
        return []
    experience, found = runtime.experience(agent, task), []
    for owner, (bound, share, audits, withdrawals) in experience.bounds(_MOST_TENANTS).items():
        figures = Figures(
            task.name,
            None if owner == EVERYONE else owner,
            task.review.max_error,
            bound.threshold or 1,
            withdrawals,
            share and round(share, 3),
            audits,
            bound.slowed,
            task.review.allowance,
        )
        if place := place_of(agent, task.name, experience, owner):
            totals = runtime.accounts.totals.get(place)
            figures = _with_account(figures, place, totals, task.review.audit)
        found.append(figures)
    return found


def _with_account(figures: Figures, place: Place, totals: Totals | None, audit: float) -> Figures:
    if not totals:
        return replace(figures, slowed="account_lost" if figures.threshold < 1 else figures.slowed)
    account, slowed = account_of(*place.name[1:]), figures.slowed
    usual = max(
        audit,
        account.least_chance(
            totals, account.credit(account.empty) + account.max_error * totals.out
        ),
    )

    def is_held_back(totals: Totals) -> bool:
        return account.least_chance(totals) > min(_HELD_BACK * usual, (1 + usual) / 2)

    if figures.threshold < 1 and is_held_back(totals):
        slowed = (
            "errors_spent_credit" if is_held_back(totals.if_audits_pass()) else "audits_hold_credit"
        )
    wrong = min(math.floor(account.wrong_at_most(totals)), totals.out)
    return replace(
        figures,
        slowed=slowed,
        unreviewed=totals.out,
        wrong_at_most=wrong,
        certified_error=round(wrong / totals.out, 4) if totals.out else 0,
        credit=round(max(account.credit(totals), 0), 1),
    )
