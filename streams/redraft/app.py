"""`Agent`, `Inbox`, `Workflow` and `App`: what users make, and what the drivers run."""

import asyncio
import contextlib
import functools
import graphlib
import inspect
import logging
import os
import uuid
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from redraft.correction.document import Document
from redraft.correction.events import Outcome
from redraft.correction.handlers import Handler
from redraft.correction.inbox import InboxPlan, Sorter
from redraft.correction.plan import Plan
from redraft.correction.published import Framing, Published
from redraft.correction.require import require_function, require_name
from redraft.correction.source import Source, checked
from redraft.correction.steps import Chain, Function, Node
from redraft.correction.task import Task
from redraft.correction.workflow import WorkflowPlan
from redraft.engine import blocking
from redraft.engine.lifespan import Lifespan
from redraft.engine.sessions import Sessions
from redraft_validators import Output, SetupError

log = logging.getLogger(__name__)

_OWN_TOPICS = (
    "input", "retry", "backoff", "parked", "validated", "fallback", "dead-letter", "replayed",
    "starts", "checkpoints", "review", "reviewed", "backfill",
)  # fmt: skip

sessions: Sessions["App"] = Sessions()


class _Runnable:
    name: str
    # The latest app to be made with it.
    _app: "App | None" = None
    # For an inbox: the agents and workflows that get its pieces.
    _destinations: tuple["Agent | Workflow", ...] = ()

    @property
    def _plan(self) -> Plan:
        raise NotImplementedError

    async def run(
        self,
        text: str | bytes | os.PathLike[str],
        *,
        id: str | None = None,
        key: str | bytes | None = None,
        headers: Mapping[str, str | bytes] | None = None,
    ) -> Outcome:
        """Take one document to its end, with no Kafka. Checks see `id`, `key` and `headers`.

        The document is its text, a file's bytes, or a file's `Path`.

        Raises `SetupError` for a wrong setting, and `ProviderError` when no document could be
        served. Anything that is this document's own fault ends in the `Outcome`.
        """
        from redraft.engine import local  # The OpenAI SDK is slow to import.

        if isinstance(text, Document):
            id, key = id or text.id, text.key if key is None else key
            headers = text.headers if headers is None else headers
        file: bytes | Path | None = None
        if isinstance(text, os.PathLike):
            # A path that leads nowhere is the caller's mistake, and no document.
            (file := Path(text)).stat()
            id, text = id or os.fspath(text).encode(errors="replace").decode(), ""
        elif isinstance(text, bytes | bytearray | memoryview):
            file, text = bytes(text), ""
        document = Document(text, id=str(id or "") or uuid.uuid4().hex, key=key, headers=headers)
        session = sessions.of(self)
        app, ending = session.app if session else self._app, None
        try:
            with sessions.running(app, app.agents) if app else contextlib.nullcontext():
                shared = local.shared_runtime((app or self).name, app._api_key if app else None)
                async with lifespan_of(app), shared as runtime:
                    runtime.lines(self._plan)
                    ending = await local.run(self._plan, document, runtime, file=file)
        except Exception:
            if ending is None:
                raise
            # The outcome is paid for, and a caller who tried again would repeat its steps.
            log.exception("the lifespan failed to close")
        return ending.outcome()

    def run_sync(
        self,
        text: str | bytes | os.PathLike[str],
        *,
        id: str | None = None,
        key: str | bytes | None = None,
        headers: Mapping[str, str | bytes] | None = None,
    ) -> Outcome:
        """`run`, for code that is not async. Any number of threads may call it at once."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            # What a session has opened works only on that session's loop.
            loop = session.loop if (session := sessions.of(self)) else None
        else:
            raise RuntimeError("run_sync would block the running event loop: use `await run(...)`")
        return blocking.wait_for(lambda: self.run(text, id=id, key=key, headers=headers), loop)


class Agent(Task, _Runnable):
    """Turns a document into a record of `output`, and corrects it until every check passes.

    docs/reference/library.md describes each argument.
    """

    @functools.cached_property
    def _plan(self) -> Plan:
        return Plan(self.name, [self], self.source, self.load)


class Inbox(Sorter, Agent):
    """Finds the documents in one e-mail, ZIP or PDF, and sends each to its kind's agent.

    A kind that maps to None goes nowhere. docs/reference/inbox.md says which options it takes.
    """

    def __init__(
        self, name: str, kinds: Mapping[str, "Agent | Workflow | None"], **options: Any
    ) -> None:
        if not (isinstance(kinds, Mapping) and any(kinds.values())):
            raise SetupError('Inbox takes its kinds, as in {"invoice": invoices, "other": None}')
        for kind, agent in kinds.items():
            if not (isinstance(kind, str) and kind.strip()):
                raise SetupError(f"a kind is named by a text, not by {kind!r}")
            if isinstance(agent, Inbox) or not isinstance(agent, Agent | Workflow | None):
                raise SetupError(f"{kind!r} must map to an agent, a workflow or None, and no inbox")
        self._destinations = tuple(dict.fromkeys(filter(None, kinds.values())))
        super().__init__(name, {k: v._plan if v else None for k, v in kinds.items()}, **options)
        self._plan = InboxPlan(self)


class Workflow(_Runnable):
    """Steps that run in turn on each document. If one gives up, the finished ones are undone.

    The record is `result(context)`, by default `{step name: result}` for the steps that ran. With
    `output`, it must meet that model or JSON Schema, and `publish_as` can frame it.
    """

    def __init__(
        self,
        name: str,
        *steps: Node,
        on_error: Handler | None = None,
        result: Function | None = None,
        source: str | Source | None = None,
        load: Callable[[bytes], Any] | None = None,
        output: type[BaseModel] | dict[str, Any] | None = None,
        publish_as: Framing | None = None,
    ) -> None:
        self.name = require_name(name)
        if not steps:
            raise SetupError(f"the workflow {name} needs at least one step")
        if result is not None:
            require_function("result", result)
        if load is not None:
            require_function("load", load, ("data",))
        if publish_as and output is None:
            raise SetupError(f"publish_as needs the schema of {name}'s record: add output=")
        published = None if output is None else Published(Output(output), publish_as)
        self._chain = Chain(*steps, on_error=on_error)
        self._steps = WorkflowPlan(name, self._chain, result, checked(source), load, published)

    @property
    def _plan(self) -> Plan:
        return self._steps

    def on_error(self, handler: Handler) -> Handler:
        """Add a handler for every step that has no answer of its own."""
        return self._chain.on_error(handler)


class App:
    """The agents and workflows that one worker serves.

    `name`, by default the first one's, is the consumer group and the key of the budget.
    `lifespan(app)` returns an async context manager, which opens what checks and steps need.
    `api_key()` returns the model's key, where that expires. It replaces OPENAI_API_KEY.
    """

    def __init__(
        self,
        *agents: Agent | Workflow,
        name: str | None = None,
        lifespan: Callable[["App"], contextlib.AbstractAsyncContextManager[Any]] | None = None,
        api_key: Callable[[], str | Awaitable[str]] | None = None,
    ) -> None:
        if not agents or not all(isinstance(agent, Agent | Workflow) for agent in agents):
            raise SetupError("App takes one or more agents or workflows, as in App(first, second)")
        self.name = require_name(name or agents[0].name)
        self.agents = agents
        self._is_named = bool(name)
        if api_key is not None:
            require_function("api_key", api_key, ())
        self._api_key = api_key
        self._lifespan = None
        if lifespan is not None:
            require_function("lifespan", lifespan, ("app",))
            if inspect.isasyncgenfunction(lifespan) or inspect.iscoroutinefunction(lifespan):
                raise SetupError("lifespan needs @contextlib.asynccontextmanager, and one `yield`")
            self._lifespan = Lifespan(lambda: lifespan(self))
        read: set[str] = set()
        for agent in agents:
            source = agent._plan.source
            if source in [f"{agent.name}.{kind}" for kind in _OWN_TOPICS]:
                raise SetupError(f"{agent.name} cannot have its own topic {source} as its source")
            for topic in filter(None, (f"{agent.name}.input", source)):
                if topic in read:
                    raise SetupError(
                        f"two agents of one app would read {topic}: "
                        "rename one, or give it an app of its own"
                    )
                read.add(topic)
            if absent := [each.name for each in agent._destinations if each not in agents]:
                raise SetupError(
                    f"{agent.name} sends documents to {absent[0]}: add that to the App"
                )
            agent._app = self
        if circle := self._circle():
            warnings.warn(circle, stacklevel=2)

    def _circle(self) -> str | None:
        """A warning, if some agents feed each other. Each record would then be paid for again."""
        sources = {each.name: (each._plan.source or "").rpartition(".") for each in self.agents}
        feeds = {name: [owner] for name, (owner, _, kind) in sources.items() if kind in _OWN_TOPICS}
        for inbox in self.agents:
            for each in inbox._destinations:
                feeds.setdefault(each.name, []).append(inbox.name)
        try:
            graphlib.TopologicalSorter(feeds).prepare()
        except graphlib.CycleError as error:
            circle = " -> ".join(error.args[1])
            return f"agents read each other's outputs, and may go round for ever: {circle}"
        return None

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator[None]:
        """Keep the lifespan, the settings and the connections open for every `run` meanwhile.

        That includes runs in other tasks, such as a web server's requests.
        """
        from redraft.engine import local

        async with lifespan_of(self), local.shared_runtime(self.name, self._api_key) as runtime:
            for agent in self.agents:
                runtime.lines(agent._plan)
            async with sessions.open(self, self.agents):
                yield


def plans(app: App) -> dict[str, Plan]:
    return {agent.name: agent._plan for agent in app.agents}


def lifespan_of(app: App | None) -> contextlib.AbstractAsyncContextManager[Any]:
    return app._lifespan.held() if app and app._lifespan else contextlib.nullcontext()


def only(agent: Agent | Workflow) -> App:
    """An app of one agent and its kinds. It keeps the name and lifespan of the agent's own app."""
    whole = agent._app
    # Under another name it would read, and pay for, what its app has finished.
    app = App(
        agent,
        *agent._destinations,
        name=whole.name if whole else None,
    )
    app._api_key = whole._api_key if whole else None
    app._lifespan = whole._lifespan if whole else None
    app._is_named = bool(whole and whole._is_named)
    return app
