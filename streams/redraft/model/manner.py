"""What is known of how to ask a model on a server before any reply has been seen.

A refusal teaches only what a server will not take. These are choices that it would accept either
way, where the wrong one costs money or quality.
"""

import re
from dataclasses import dataclass

from redraft.model import prices
from redraft.model.wires.chat import CHAT
from redraft.model.wires.messages import MESSAGES
from redraft.model.wires.wire import Mark, Wire
from redraft.settings import Server, Settings

WIRES = {"openai": CHAT, "anthropic": MESSAGES}
# Google warns that these may loop below their default temperature.
_KEEPS_ITS_TEMPERATURE = re.compile(r"gemini-([3-9]|\d\d|.*latest)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Manner:
    wire: Wire = CHAT
    mark: Mark | None = None
    takes_temperature: bool = True
    # An agent's `request_options` are written for the first server's API.
    takes_options: bool = True


def manner_of(settings: Settings, server: Server, model: str) -> Manner:
    mark: Mark | None = None
    if server.api == "anthropic" or "claude" in model.lower():
        mark = "cache_control"
    elif prices.charges_for_cache_writes(settings, server.base_url, model):
        mark = "breakpoint"
    takes_temperature = not _KEEPS_ITS_TEMPERATURE.search(model)
    return Manner(WIRES[server.api], mark, takes_temperature, server.api == settings.api)
