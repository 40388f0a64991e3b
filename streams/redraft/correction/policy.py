"""The user's choice of which records a person sees."""

import math
from typing import TypeGuard

from redraft.correction.source import Source
from redraft_validators import SetupError


class Review:
    """Sends a document to a person when the model cannot do it, or may have done it wrongly.

    With `max_error`, a record goes out unreviewed only once the reviews show, with 95% confidence,
    that at most that share of records with its score is wrong. The `audit` share of those goes to a
    person all the same. That holds on a steady stream.

    With an `allowance` too, the wrong records that go out are at most `max_error` of all that do,
    plus the allowance, on any stream. `per_tenant` keeps both promises for each tenant.
    """

    def __init__(
        self,
        max_error: float | None = None,
        audit: float = 0.05,
        allowance: float | None = None,
        per_tenant: bool = False,
    ) -> None:
        if max_error is not None and not (is_share(max_error) and max_error < 1):
            raise SetupError(f"max_error is a share under 1, such as 0.05, not {max_error!r}")
        if not is_share(audit):
            raise SetupError(f"audit is a share from 0 to 1, such as 0.05, not {audit!r}")
        if allowance is not None and not (_is_number(allowance) and 1 <= allowance < math.inf):
            raise SetupError(f"allowance is a count of records, such as 100, not {allowance!r}")
        if not isinstance(per_tenant, bool):
            raise SetupError(f"per_tenant is True or False, not {per_tenant!r}")
        if max_error is None and (allowance is not None or per_tenant):
            raise SetupError("allowance and per_tenant need a max_error, such as 0.05")
        if allowance is not None and not audit:
            raise SetupError("an allowance is kept by audits: set audit above 0, such as 0.05")
        self.max_error = max_error
        self.audit = audit
        self.allowance = allowance
        self.per_tenant = per_tenant


def require_unordered(review: Review | None, source: str | Source | None) -> None:
    if review and isinstance(source, Source) and source.ordered:
        raise SetupError(
            "review= cannot go with an ordered source: "
            "a record that waits for a person would be overtaken"
        )


def is_share(value: object) -> bool:
    return _is_number(value) and 0 <= value <= 1


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)
