"""Every panel, alert and scaling query, on a real Prometheus that scrapes a real worker."""

import contextlib
import itertools
import json
import math
import signal
import subprocess
import time
import urllib.parse
import urllib.request

import pytest
import yaml

from cluster import ROOT, document_of, good, is_correction, is_probe
from redraft.testing import Reply, ScriptedModel
from services import free_port, program, until

DAILY_TOKENS = 10_000_000


@contextlib.contextmanager
def prometheus(folder, worker):
    """Yields a function from a query to its values. The settings are Compose's, made faster."""
    config = yaml.safe_load((ROOT / "deploy" / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s"}
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"], config["rule_files"]
    target = {"targets": [f"127.0.0.1:{worker.port}"], "labels": {"namespace": "shop"}}
    job["static_configs"] = [target]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"

    def values(query):
        query = query.replace("$__rate_interval", "5m").replace("$__range", "1h")
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        with urllib.request.urlopen(url, timeout=30) as reply:
            return [float(each["value"][1]) for each in json.load(reply)["data"]["result"]]

    def is_scraping():
        with contextlib.suppress(OSError):
            return values("redraft_condition")

    command = [program("prometheus"), f"--web.listen-address={address}", "--log.level=warn"]
    command += ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            until(is_scraping)
            yield values
        finally:
            process.kill()


class Provider:
    """Answers as each document asks, until `trouble` takes over."""

    def __init__(self):
        self.trouble = None
        self._wrong = itertools.count(-1, -1)

    def __call__(self, request):
        if self.trouble:
            return self.trouble(request)
        document = document_of(request) or ""
        if "hopeless" in document or ("mendable" in document and not is_correction(request)):
            return {"text": document, "count": next(self._wrong)}
        return good(request)


def costly(request):
    choice = {"message": {"content": json.dumps(good(request))}, "finish_reason": "stop"}
    usage = {"prompt_tokens": DAILY_TOKENS, "completion_tokens": 0, "total_tokens": DAILY_TOKENS}
    return Reply(body={"choices": [choice], "usage": usage})


@pytest.mark.timeout(600)
def test_a_bad_day_shows_in_every_panel_and_alert(
    kafka, redis, alerts, chart, render, everything, tmp_path
):
    scaling = render(everything)["scaled-object"]["spec"]["triggers"][0]["metadata"]["query"]
    panels = json.loads((chart / "files" / "dashboard.json").read_text())["panels"]
    provider, fired = Provider(), set()
    budget = {"tokens_per_day": DAILY_TOKENS, "tokens_per_minute": DAILY_TOKENS}
    budget |= {"dollars_per_day": 10.5, "dollars_per_month": 100, "tenant_header": "team"}
    budget["prices"] = json.dumps({"scripted": {"input": 1, "output": 2}})
    budget["tenant_limits"] = json.dumps({"emea": {"dollars_per_day": 1}})

    def fires(*names):
        for name in (f"Redraft{each}" for each in names):
            # This Prometheus has no ten minutes of history to look back on.
            query = (
                alerts[name]["expr"].replace("offset 10m", "offset 5s").replace("72 * 3600", "1")
            )
            until(lambda query=query: values(query), 120)
            fired.add(name)

    def scales_without_memory():
        return values(scaling.replace("[2m]", "[3s]"))[0] > 0

    with ScriptedModel(provider):
        app = kafka.app("""
            review = Review(max_error=0.05, allowance=100)
            app = App(Agent(NAME, Item), Agent(NAME + "r", Item, review=review))
        """)
        worker = kafka.worker(app, redis_url=redis.url, max_in_flight=4, **budget)
        with prometheus(tmp_path, worker) as values:
            assert [name for name, rule in alerts.items() if values(rule["expr"])] == []
            assert values(scaling) == [0]

            kafka.send("hopeless")
            fires("DeadLetters")
            kafka.send(*["hopeless"] * 20)
            fires("MostDocumentsGiveUp", "RuleExhaustsAttempts")
            kafka.send(*["mendable", "plain"] * 20)
            fires("RetryRateHigh", "CorrectionCostHigh")
            kafka.ends(61)

            kafka.send("for a person", kind=f"{kafka.name}r.input")
            fires("ReviewsWaiting")
            audited = {"id": "", "origin": "", "by": "", "reason": "audit", "confidence": 1}
            audited |= {"step": f"{kafka.name}r", "weight": 1, "asked_at": time.time()}
            proof = {"max_error": 0.05, "threshold": 0.5, "withdrawals": 0, "since": 0}
            proved = json.dumps(audited | {"weight": None, "proof": ["*", proof]})
            kafka.send(proved, kind=f"{kafka.name}r.reviewed", key="proved")
            ticket = {
                "redraft-case": json.dumps(audited | {"version": ""}),
                "redraft-reason": "audit",
            }
            for key in range(50):
                kafka.send("{}", kind=f"{kafka.name}r.review", key=str(key), headers=ticket)
            fires("AuditsHoldAutomation")
            for key in "abcde":
                kafka.send(json.dumps(audited), kind=f"{kafka.name}r.reviewed", key=key)
            fires("BoundWithdrawn")

            worker.process.send_signal(signal.SIGSTOP)
            kafka.send("seen, perhaps", partition=0)
            kafka.send("unread", "unread", partition=0)
            kafka.expire(kafka.commits("input")[0][1])
            worker.process.send_signal(signal.SIGCONT)
            fires("DocumentsExpired")

            provider.trouble = lambda request: Reply(good(request), delay_seconds=2)
            kafka.send(*["old"] * 1000, timestamp=int(time.time() - 6 * 86_400) * 1000)
            fires("LagGrowing", "NearRetention")
            until(scales_without_memory)

            provider.trouble = lambda _: Reply("down", status=503)
            fires("BreakerOpen")
            provider.trouble = lambda _: Reply("revoked", status=401)
            fires("TopicHeld")
            assert worker.get("/readyz")[0] == 503
            assert not values(alerts["RedraftBreakerOpen"]["expr"])
            until(lambda: not scales_without_memory())

            provider.trouble = lambda request: "ok" if is_probe(request) else costly(request)
            fires("DailyBudgetNearlySpent", "MoneyNearlySpent")
            until(lambda: values('max(redraft_condition{condition="budget"} offset 4s)') == [1])
            assert values("sum(redraft_consumer_lag)")[0] > 100
            assert not scales_without_memory()
            assert values(scaling) == [0]

            for panel in panels:
                for target in panel["targets"]:
                    found = until(lambda target=target: values(target["expr"]))
                    assert any(map(math.isfinite, found)), panel["title"]

            worker.kill()
            fires("WorkerDown", "NoWorker")
    assert fired == set(alerts)
