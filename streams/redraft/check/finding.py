"""One line of `redraft check`."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Literal

from redraft.broker.errors import BrokerError
from redraft_validators import SetupError

# The time limit for each check.
SECONDS = 10
# A warning is for something that works now, and may cost money or documents later.
Status = Literal["ok", "warning", "failed", "skipped"]


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    status: Status
    detail: str


async def tried(
    name: str, work: Awaitable[list[Finding]], if_slow: str, *, slow: Status = "failed"
) -> list[Finding]:
    """What `work` finds, or why it could not finish. Errors already say how to mend them."""
    try:
        async with asyncio.timeout(SECONDS):
            return await work
    except TimeoutError:
        return [Finding(name, slow, f"no answer within {SECONDS} s: {if_slow}")]
    except BrokerError as error:
        return [Finding(name, "failed", f"the broker fails ({error.kind}): {if_slow}")]
    except (SetupError, OSError) as error:
        return [Finding(name, "failed", str(error))]
