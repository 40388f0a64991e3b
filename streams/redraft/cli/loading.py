"""Finds the user's app from `module:attribute` or `file.py:attribute`, and opens it."""

import asyncio
import contextlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import AsyncIterator
from pathlib import Path
from types import ModuleType

from redraft.app import Agent, App, Workflow, lifespan_of, only, plans, sessions
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.settings import Settings
from redraft_validators import SetupError

# A lifespan that hangs on its way out must not keep a stopped command alive.
_CLOSING_SECONDS = 10


def load_app(spec: str, settings: Settings) -> App:
    source, _, attribute = spec.partition(":")
    attribute = attribute or "app"
    is_file = source.endswith(".py") or "/" in source
    if is_file and not Path(source).is_file():
        raise SetupError(
            f"there is no file {source}: APP is file.py[:attribute] or module[:attribute]"
        )
    try:
        module = _import_file(Path(source)) if is_file else _import_module(source)
    except (Exception, SystemExit) as error:
        raise SetupError(settings.redact(f"cannot load {source}: {_explain(error)}")) from None
    match getattr(module, attribute, None):
        case App() as app:
            return app
        case Agent() | Workflow() as agent:
            return only(agent)
    found = [
        name for name, value in vars(module).items() if isinstance(value, App | Agent | Workflow)
    ]
    fix = f"use {source}:{found[0]}" if found else "add `app = App(your_agent)`"
    raise SetupError(f"{source} has no App called {attribute!r}: {fix}")


def choose(app: App, name: str | None) -> Plan:
    known = plans(app)
    if name is None and len(known) == 1:
        name = app.agents[0].name
    if name not in known:
        problem = f"the app has no agent {name!r}" if name else "the app has several agents"
        raise SetupError(f"{problem}; choose with --agent: {', '.join(known)}")
    return known[name]


def choose_or_step(app: App, name: str | None) -> Plan:
    """As `choose`. The name may also be that of a workflow's agent, which then stands alone."""
    found = [
        Plan(step.name, [step], None, plan.load)
        for plan in plans(app).values()
        for step in plan.steps.values()
        if isinstance(step, Task) and name in (step.name, f"{plan.name}.{step.name}")
    ]
    if name in plans(app) or not found:
        return choose(app, name)
    if len({id(each.steps[each.name]) for each in found}) > 1:
        raise SetupError(f"several workflows have an agent {name!r}: write --agent WORKFLOW.{name}")
    return found[0]


@contextlib.asynccontextmanager
async def opened(app: App, settings: Settings, stop: asyncio.Event) -> AsyncIterator[None]:
    """The app's lifespan. If it fails, `stop` is set, and the error is a one-line `SetupError`."""

    def failed(when: str, error: Exception) -> SetupError:
        return SetupError(settings.redact(f"the lifespan failed{when}: {_explain(error)}"))

    stack = contextlib.AsyncExitStack()
    try:
        if task := await stack.enter_async_context(lifespan_of(app)):
            # Checks would crash without it, and turn paid answers into dead letters.
            task.add_done_callback(lambda _: stop.set())
    except Exception as error:
        raise failed(" to start", error) from None
    try:
        async with sessions.open(app, app.agents):
            yield
    finally:
        try:
            async with asyncio.timeout(_CLOSING_SECONDS) as limit:
                await stack.aclose()
        except Exception as error:
            late = TimeoutError(f"it took over {_CLOSING_SECONDS} s to close")
            raise failed("", late if limit.expired() else error) from None


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    # As when Python runs it, the file can import its neighbours.
    sys.path.append(str(path.resolve().parent))
    # Under its own name, a file such as calendar.py would hide that module from every library.
    name = f"_app_{path.stem.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _explain(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.msg} ({error.filename}, line {error.lineno})"
    what = str(error) if isinstance(error, SetupError) else f"{type(error).__name__}: {error}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    return f"{what} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else what
