"""A workflow on topics, with the commands that mend it."""

import json

STEPS = """
def effect(what, context):
    print(context.document, what, context.idempotency_key, file=open("effects", "a"), flush=True)

def step(name, result=None):
    def run(context):
        assert name not in context.document.split("-"), "refused"
        effect(name, context)
        return result
    return Step(name, run, lambda context: effect("undo-" + name, context))
"""


def effects(folder):
    path = folder / "effects"
    found = dict.fromkeys(path.read_text().splitlines() if path.exists() else ())
    return [tuple(line.split()[:2]) for line in found]


def test_a_replay_changes_the_idempotency_keys(broker):
    broker.worker(broker.app(STEPS + 'app = App(Workflow(NAME, step("a"), step("b")))'))
    broker.send("fails-b")
    broker.ends(1)
    broker.run("dead-letters", "replay", broker.name)
    broker.ends(2)
    assert [step for _, step in effects(broker.folder)] == ["a", "undo-a"] * 2
    [pattern] = json.loads(broker.run("patterns", broker.name, "--json").stdout)
    assert (pattern["step"], pattern["rule"], pattern["gave_up"]) == ("b", "AssertionError", 2)
