"""A server that caches and bills as OpenAI's and Anthropic's docs say, at their listed prices.

A token is four characters. A prompt is in the cache only once its call has been answered.
"""

import asyncio
import json
from fractions import Fraction
from pathlib import Path

from aiohttp import web

from redraft.testing import ScriptedModel
from wires import as_message, parts_of

# Dollars for a million tokens: in, read from the cache, written to it, and out.
PRICES = {
    "gpt-6.1-sol": ("2", "0.1", "2.5", "10"),
    "gpt-5.4-mini": ("0.75", "0.075", "0.75", "4.5"),
    "claude-sonnet-5-5": ("2", "0.1", "2.5", "10"),
}
_TIERS = {"default": 1, "flex": Fraction(1, 2), "priority": 2}
_LEAST_TOKENS = 1024
_ANSWER = '{"record":{"text":"a note","count":1}}'

# About 3,000 tokens that every document's request begins with, ending in an example's answer.
APP = """
examples = [(f"example {n} " + "some words " * 50, Item(text="w" * 240, count=1)) for n in range(5)]
app = App(Agent(NAME, Item, instructions="A rule to follow. " * 420, examples=examples))
"""


def documents(count):
    rows = ({"id": str(n), "text": f"note {n:04} " + "other words " * 33} for n in range(count))
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "rows.jsonl"


class Billing(ScriptedModel):
    def __init__(self, usual_tier="default"):
        super().__init__("")
        self.dollars = Fraction()
        self._usual_tier = usual_tier
        self._cache, self._prompts = set(), []

    async def _serve(self):
        server = web.Application()
        server.router.add_post("/v1/{path:.*}", self._bill)
        self._runner = web.AppRunner(server, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def least(self):
        """What the same prompts would cost if their shared start were written once."""
        pairs = zip(min(self._prompts), max(self._prompts), strict=False)
        shared = next(at for at, (one, other) in enumerate(pairs) if one != other) // 4
        model = self.requests[0]["model"]
        # Earlier models cache only whole blocks.
        shared -= shared % 128 if model == "gpt-5.4-mini" else 0
        return sum(
            self._price(model, len(prompt) // 4, shared * bool(n), shared * (not n))
            for n, prompt in enumerate(self._prompts)
        )

    def _price(self, model, prompt, read, written):
        counts = (prompt - read - written, read, written, len(_ANSWER) // 4)
        return sum(n * Fraction(p) for n, p in zip(counts, PRICES[model], strict=True)) / 10**6

    async def _bill(self, http):
        self.requests.append(request := await http.json())
        model, is_messages = request["model"], http.path.endswith("/messages")
        prompt, marked = "", []
        for content in [request.get("system", ""), *(m["content"] for m in request["messages"])]:
            for part in parts_of(content):
                prompt += part["text"]
                marked += [prompt] * bool({"cache_control", "prompt_cache_breakpoint"} & set(part))
        if model.startswith("claude"):
            # Its OpenAI-compatible API has no cache.
            points = marked * is_messages
        elif model == "gpt-5.4-mini":
            if marked or "prompt_cache_options" in request:
                said = "prompt_cache_options is not supported on this model"
                return web.json_response({"error": {"message": said}}, status=400)
            points = [prompt[:end] for end in range(0, len(prompt), 128 * 4)]
        else:
            is_explicit = request.get("prompt_cache_options", {}).get("mode") == "explicit"
            points = marked + [prompt] * (not is_explicit)
        points = [each for each in points if len(each) // 4 >= _LEAST_TOKENS]
        read = max((len(each) // 4 for each in points if each in self._cache), default=0)
        written = max((len(each) // 4 - read for each in points), default=0)
        written *= model != "gpt-5.4-mini"
        await asyncio.sleep(0.02)
        self._cache.update(points)
        self._prompts.append(prompt)
        tier = request.get("service_tier", self._usual_tier)
        self.dollars += _TIERS[tier] * self._price(model, len(prompt) // 4, read, written)
        usage = {
            "prompt_tokens": len(prompt) // 4,
            "completion_tokens": len(_ANSWER) // 4,
            "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        }
        choice = {"message": {"role": "assistant", "content": _ANSWER}, "finish_reason": "stop"}
        body = {"model": model, "choices": [choice], "usage": usage, "service_tier": tier}
        return web.json_response(as_message(body) if is_messages else body)

    def variables(self, model, api):
        url = self.base_url.removesuffix("/v1")
        own = {"REDRAFT_API": api, "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "scripted-key"}
        return {"REDRAFT_MODEL": model} | own
