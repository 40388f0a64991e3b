"""A scripted model behind real HTTP, for testing your agents without a provider.

with ScriptedModel({"total": -1}, {"total": 12}) as model:
    outcome = await agent.run("Total: 12")
assert outcome.attempts == 2
"""

import asyncio
import itertools
import json
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from aiohttp import web
from pydantic_core import to_json

from redraft.model.truncation import CONTEXT_SIZES

__all__ = ["Reply", "ScriptedModel"]


@dataclass(frozen=True)
class Reply:
    """An answer with control over how it is sent. `body` replaces the whole JSON reply."""

    answer: Any = ""
    status: int = 200
    delay_seconds: float = 0
    finish_reason: str = "stop"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Any = None


class ScriptedModel:
    """An OpenAI-compatible server on loopback that gives `answers` in turn, then repeats the last.

    An answer is text, a record, a `Reply`, or a function from the request's JSON to one of those.
    While the `with` block lasts, the environment points redraft and its subprocesses here. It
    bills about a token for every four characters, and 1,000 for an image.
    """

    def __init__(self, *answers: Any) -> None:
        if not answers:
            raise ValueError("ScriptedModel needs at least one answer")
        self.requests: list[dict[str, Any]] = []
        self.tokens = 0
        self.base_url = ""
        self._answers = itertools.chain(answers, itertools.repeat(answers[-1]))

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.base_url = asyncio.run_coroutine_threadsafe(self._serve(), self._loop).result()
        pointing = {
            "REDRAFT_API": "openai",
            "OPENAI_BASE_URL": self.base_url,
            "OPENAI_API_KEY": "scripted-key",
            "REDRAFT_MODEL": "scripted",
            # A test must not fail over to a paid endpoint that `.env` names.
            "REDRAFT_FAILOVER": "[]",
        }
        self._before = {name: os.environ.get(name) for name in pointing}
        os.environ.update(pointing)
        return self

    def __exit__(self, *_: object) -> None:
        for name, value in self._before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _serve(self) -> str:
        server = web.Application(client_max_size=2**26)
        server.router.add_post("/v1/chat/completions", self._complete)
        self._runner = web.AppRunner(
            server, access_log=None, shutdown_timeout=0.01, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _complete(self, http: web.Request) -> web.Response:
        request = await http.json()
        self.requests.append(request)
        answer = next(self._answers)
        answer = answer(request) if callable(answer) else answer
        reply = answer if isinstance(answer, Reply) else Reply(answer)
        await asyncio.sleep(reply.delay_seconds)
        text = reply.answer if isinstance(reply.answer, str) else to_json(reply.answer).decode()
        if reply.body is not None:
            body = reply.body
        elif reply.status != 200:
            body = {"error": {"message": text}}
        else:
            body = self._completion(request, text, reply.finish_reason)
        return web.Response(
            text=json.dumps(body),
            status=reply.status,
            headers=reply.headers,
            content_type="application/json",
        )

    def _completion(self, request: dict[str, Any], text: str, finish: str) -> dict[str, Any]:
        prompt = (
            sum(_characters(message.get("content") or "") for message in request["messages"]) // 4
        )
        # Dense text has more tokens than this, so such a count would look like a cut prompt.
        while prompt in CONTEXT_SIZES:
            prompt += 1
        usage = {"prompt_tokens": prompt, "completion_tokens": len(text) // 4 + 1}
        usage["total_tokens"] = sum(usage.values())
        self.tokens += usage["total_tokens"]
        message: dict[str, Any] = {"role": "assistant", "content": text}
        if tools := request.get("tools"):
            function = {"name": tools[0]["function"]["name"], "arguments": text}
            call = {"id": "call_1", "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [call]}
        return {
            "id": "scripted",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": usage,
        }


def _characters(content: Any) -> int:
    if isinstance(content, str):
        return len(content)
    return sum(len(part["text"]) if "text" in part else 4000 for part in content)
