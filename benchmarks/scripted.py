"""A scripted OpenAI-compatible server that keeps a bill. Its answers say nothing of accuracy.

What it does with a request depends only on the seed, the document and whether it is a correction,
so a repeated call gets the same answer. A refused call is on the bill, at no tokens.
"""

import argparse
import asyncio
import random
import re
import resource
import ssl
import time
import zlib
from typing import Any

import orjson
import uvloop
from aiohttp import web

_FAULTS = [429] + [500, 502, 503] * 3


class Server:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.bill: list[dict[str, Any]] = []
        self.calls = self.in_flight = self.peak = self.refused = 0
        self.outage = (0, 0.0)
        self.faults = random.Random(options.seed)

    async def complete(self, request: web.Request) -> web.Response:
        raw, options = await request.read(), self.options
        found = re.search(rb"Order #(\d+)", raw)
        number, is_correction = int(found[1]) if found else -1, b"not valid" in raw
        entry = {
            "number": number,
            "is_correction": is_correction,
            # It tells the parts of one document apart.
            "digest": zlib.crc32(raw) if b"Line " in raw else 0,
            "tokens": 0,
            "tenant": tenant[1].decode() if (tenant := re.search(rb"Tenant (\w+)", raw)) else "",
            "key": request.headers["Authorization"].removeprefix("Bearer "),
            "start": time.time(),
            "end": time.time(),
        }
        if options.bill:
            self.bill.append(entry)
        status, until = self.outage
        if time.time() < until or self.faults.random() < options.faults:
            self.refused += 1
            status = status if time.time() < until else self.faults.choice(_FAULTS)
            return web.json_response({"error": {"message": "scripted"}}, status=status)

        chance = random.Random(f"{options.seed} {number} {is_correction}")
        is_wrong = chance.random() < options.wrong and not is_correction
        seconds = options.seconds * chance.uniform(1 - options.spread, 1 + options.spread)
        seconds = options.slow_seconds if chance.random() < options.slow else seconds
        order = {"number": number, "customer": "Ada Byron", "quantity": 0 if is_wrong else 3}
        text = orjson.dumps(order | {"note": "brass hinges, by Friday"}).decode()
        usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": len(text) // 4}
        usage["total_tokens"] = sum(usage.values())
        entry |= {"tokens": usage["total_tokens"], "end": time.time() + seconds}
        entry["output_tokens"] = usage["completion_tokens"]
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        await asyncio.sleep(seconds)
        entry["end"] = time.time()
        self.in_flight -= 1
        self.calls += 1

        message: dict[str, Any] = {"role": "assistant", "content": text}
        if b'"tools"' in raw:
            name = orjson.loads(raw)["tools"][0]["function"]["name"]
            call = {"id": "c", "type": "function", "function": {"name": name, "arguments": text}}
            message |= {"content": None, "tool_calls": [call]}
        reply = {"id": "r", "object": "chat.completion", "created": 1, "model": "scripted"}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        body = orjson.dumps(reply | {"choices": choices, "usage": usage})
        return web.Response(body=body, content_type="application/json")

    async def stats(self, request: web.Request) -> web.Response:
        names = ("calls", "in_flight", "peak", "refused")
        return web.json_response({name: getattr(self, name) for name in names})

    async def send_bill(self, request: web.Request) -> web.Response:
        return web.Response(body=orjson.dumps(self.bill))

    async def go_down(self, request: web.Request) -> web.Response:
        self.outage = int(request.query["status"]), time.time() + float(request.query["seconds"])
        return web.json_response(self.outage)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=1, help="the mean time of a call")
    parser.add_argument("--spread", type=float, default=0.5, help="of that time, as a share")
    parser.add_argument("--wrong", type=float, default=0, help="share of wrong first answers")
    parser.add_argument("--faults", type=float, default=0, help="share of 429s and 5xx")
    parser.add_argument("--slow", type=float, default=0, help="share of slow calls")
    parser.add_argument("--slow-seconds", type=float, default=8)
    parser.add_argument("--bill", action="store_true", help="keep every call for /bill")
    parser.add_argument("--tls", metavar="PEM", help="serve HTTPS with this key and certificate")
    server, tls = Server(parser.parse_args()), None
    if server.options.tls:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(server.options.tls)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    application = web.Application(client_max_size=2**24)
    application.router.add_post("/v1/chat/completions", server.complete)
    application.router.add_get("/stats", server.stats)
    application.router.add_get("/bill", server.send_bill)
    application.router.add_get("/down", server.go_down)
    web.run_app(
        application,
        host="127.0.0.1",
        port=server.options.port,
        ssl_context=tls,
        backlog=8192,
        access_log=None,
        print=None,
        loop=uvloop.new_event_loop(),
    )
