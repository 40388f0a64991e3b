"""Each alert on made-up series, through promtool. test_queries.py runs them on real ones."""

import json
import re

import yaml

from cluster import ROOT

CASES = ROOT / "tests" / "deploy" / "alert_cases.yml"


def test_alerts_fire_and_stay_quiet_as_their_cases_say(run):
    assert "SUCCESS" in run("promtool", "test", "rules", CASES)


def test_every_alert_has_a_firing_and_a_quiet_case(alerts):
    tests = yaml.safe_load(CASES.read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    seen = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert seen == {(name, fires) for name in alerts for fires in (True, False)}


def test_the_runbook_has_an_entry_for_each_alert(alerts):
    runbook = (ROOT / "docs/reference/runbook.md").read_text()
    assert re.findall(r"^## (Redraft\w+)$", runbook, re.MULTILINE) == list(alerts)


def test_a_release_watches_only_its_own_workers(render, everything):
    manifests = render(everything, release="trips")
    (group,) = manifests["prometheus-rule"]["spec"]["groups"]
    (dashboard,) = map(json.loads, manifests["dashboard"]["data"].values())
    queries = [rule["expr"] for rule in group["rules"]]
    queries += [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries.append(manifests["scaled-object"]["spec"]["triggers"][0]["metadata"]["query"])
    own = f'{{job="{manifests["service"]["metadata"]["name"]}", namespace="shop"'
    for query in queries:
        selectors = re.findall(r"\b(?:redraft_\w+|up\b)(\{[^}]*)?", query)
        assert selectors and all(each.startswith(own) for each in selectors), query


def test_the_chart_takes_the_topics_retention(render, run, tmp_path):
    rule = render({"prometheusRule": {"enabled": True, "retentionHours": 24}})["prometheus-rule"]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(rule["spec"]))
    run("promtool", "check", "rules", tmp_path / "rules.yml")
    rules = {each["alert"]: each["expr"] for each in rule["spec"]["groups"][0]["rules"]}
    assert "0.7 * 24 * 3600" in rules["RedraftNearRetention"]
