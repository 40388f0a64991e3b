"""Lists the public surface, one fact a line.

At each release, add to the snapshot with `PYTHONPATH=tests python -m surface`.
"""

import dataclasses
import inspect
import tempfile
from pathlib import Path

import click
from prometheus_client.parser import text_string_to_metric_families

import redraft
import redraft.testing
from cluster import Worker, lines, write_app
from cluster import redraft as command
from redraft.cli import _redraft
from redraft.settings import Settings, variable
from services import until

SNAPSHOT = Path(__file__).parent / "release" / "surface.txt"
_ROUTES = ("/", "/healthz", "/readyz", "/metrics", "/page/data")
# Its other routes are its page's own, and may change.
_SCREEN_ROUTES = ("/", "/healthz")
# Some metrics exist only where a feature is on.
_APP = "app = App(Agent(NAME, Item), Agent('reviewed', Item, review=Review(0.05)))"
_LIMITS = {
    "tokens_per_day": 10**6,
    "dollars_per_day": 1,
    "dollars_per_month": 1,
    "prices": '{"scripted": {"input": 1, "output": 1}}',
    "tenant_header": "team",
    "tenant_limits": '{"emea": {"tokens_per_day": 1000}}',
}


def library():
    for module in (redraft, redraft.testing):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield f"name {path}"
            if inspect.isclass(thing) and issubclass(thing, Exception):
                bases = (base for base in thing.__mro__ if base.__module__ == "builtins")
                yield from (f"base {path} {base.__name__}" for base in bases)
                continue
            yield from arguments(path, thing)
            if dataclasses.is_dataclass(thing):
                yield from (f"field {path}.{field.name}" for field in dataclasses.fields(thing))
            for member, value in inspect.getmembers(thing, inspect.isfunction):
                if member in ("run", "run_sync", "session", "on_error"):
                    kind = "async" if inspect.iscoroutinefunction(value) else "plain"
                    yield f"name {path}.{member} {kind}"
                    yield from arguments(f"{path}.{member}", value)


def arguments(path, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_POSITIONAL:
            yield f"position {path} {place} *"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"position {path} {place} {each.name}"
        yield f"keyword {path} {each.name}"
        if each.default is not each.empty:
            yield f"default {path} {each.name} {each.default!r}"
        elif each.kind is not each.VAR_KEYWORD:
            yield f"required {path} {each.name}"


def commands(group=_redraft, path="redraft"):
    yield f"name {path}"
    for place, each in enumerate(group.params):
        if isinstance(each, click.Argument):
            yield f"position {path} {place} {'many' if each.nargs < 0 else 'one'}"
        else:
            kind = "switch" if each.is_flag else "value"
            yield from (f"flag {path} {flag} {kind}" for flag in each.opts + each.secondary_opts)
            if each.required:
                yield f"required {path} {each.opts[0]}"
    if isinstance(group, click.Group):
        for name in group.list_commands(None):
            yield from commands(group.get_command(None, name), f"{path}/{name}")


def settings():
    for name, field in Settings.model_fields.items():
        yield f"setting {variable(name)} {field.default!r}"


def worker(folder):
    """The metrics and routes of a real worker, after a fault, a correction and a dead letter."""
    fault = redraft.testing.Reply(status=503)
    with redraft.testing.ScriptedModel(fault, {"text": "", "count": 0}):
        app = write_app(folder, "surface", _APP)
        running = Worker(app, folder, _LIMITS, ["--embedded"])
        screen = None
        try:
            broker = lines(running.ready().log)[0]["broker"]
            command("publish", "surface", "-", input='{"text":"x"}', broker=broker)
            screen = Worker(app, folder, {"broker": broker}, ["--by", "a"], ("review", "serve"))
            until(lambda: running.metric("redraft_gave_up_total"))
            until(lambda: "redraft_review_waiting{" in running.get("/metrics")[1])
            families = list(text_string_to_metric_families(running.get("/metrics")[1]))
            served = [path for path in _ROUTES if running.get(path)[0] == 200]
            until(lambda: screen.get("/healthz")[0])
            served += [f"screen {path}" for path in _SCREEN_ROUTES if screen.get(path)[0] == 200]
        finally:
            for each in filter(None, (running, screen)):
                each.kill()
    yield from (f"route {path}" for path in served)
    for family in families:
        for sample in family.samples if family.name.startswith("redraft_") else ():
            yield f"metric {sample.name} {family.type}"
            yield from (f"label {sample.name} {label}" for label in sample.labels)


def surface(folder):
    return {*library(), *commands(), *settings(), *worker(folder)}


def breaks(released, current):
    """What would stop a program that was written against `released`."""
    names = {line.split()[1] for line in released if line.startswith("name ")}

    def required(lines):
        return {line for line in lines if line.startswith("required ") and line.split()[1] in names}

    gone = released - required(released) - current
    return sorted(gone | (required(current) - released))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        known = set(SNAPSHOT.read_text().splitlines()) if SNAPSHOT.exists() else set()
        SNAPSHOT.write_text("\n".join(sorted(known | surface(Path(scratch)))) + "\n")
