"""Finds the user's app from `module:attribute` or `file.py:attribute`."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from redraft.app import Agent, App, Workflow, routes
from redraft.correction.route import Route
from redraft.settings import Settings
from redraft_validators import SetupError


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
            # Under another name it would read, and pay for, what its app has finished.
            return App(agent, name=agent._group)
    found = [
        name for name, value in vars(module).items() if isinstance(value, App | Agent | Workflow)
    ]
    fix = f"use {source}:{found[0]}" if found else "add `app = App(your_agent)`"
    raise SetupError(f"{source} has no App called {attribute!r}: {fix}")


def choose(app: App, name: str | None) -> Route:
    known = routes(app)
    if name is None and len(known) == 1:
        name = app.agents[0].name
    if name not in known:
        problem = f"the app has no agent {name!r}" if name else "the app has several agents"
        raise SetupError(f"{problem}; choose with --agent: {', '.join(known)}")
    return known[name]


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
