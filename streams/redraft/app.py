"""`Agent`, `Workflow` and `App`: what users make, and what the drivers run."""

import functools

from redraft.correction.handlers import Handler
from redraft.correction.job import Outcome
from redraft.correction.require import require_function, require_name
from redraft.correction.route import Route
from redraft.correction.steps import Chain, Function, Node
from redraft.correction.task import Task
from redraft_validators import SetupError


class _Runnable:
    name: str
    _group: str | None = None

    @property
    def _route(self) -> Route:
        raise NotImplementedError

    async def run(self, text: str, *, id: str | None = None) -> Outcome:
        """Take one document to its end, with no Kafka.

        Raises `SetupError` for a wrong setting, and `ProviderError` when no document could be
        served. Anything that is this document's own fault ends in the `Outcome`.
        """
        from redraft.engine import local  # The OpenAI SDK is slow to import.

        async with local.shared_runtime(self._group or self.name) as runtime:
            return (await local.run(self._route, text, runtime, id)).outcome


class Agent(Task, _Runnable):
    """Turns a document into a record of `output`, and corrects it until every check passes.

    docs/library.md describes each argument.
    """

    @functools.cached_property
    def _route(self) -> Route:
        return Route(self.name, self, source=self.source)


class Workflow(_Runnable):
    """Steps that run in turn on each document. If one gives up, the finished ones are undone.

    The record is `result(context)`, by default `{step name: result}` for the steps that ran.
    """

    def __init__(
        self,
        name: str,
        *steps: Node,
        on_error: Handler | None = None,
        result: Function | None = None,
        source: str | None = None,
    ) -> None:
        self.name = require_name(name)
        if not steps:
            raise SetupError(f"the workflow {name} needs at least one step")
        if result is not None:
            require_function("result", result)
        self._chain = Chain(*steps, on_error=on_error)
        self._steps = Route(name, self._chain, result, source and require_name(source))

    @property
    def _route(self) -> Route:
        return self._steps

    def on_error(self, handler: Handler) -> Handler:
        """Add a handler for every step that has no answer of its own."""
        return self._chain.on_error(handler)


class App:
    """The agents and workflows that one worker serves.

    `name`, by default the first one's, is the consumer group and the key of the budget.
    """

    def __init__(self, *agents: Agent | Workflow, name: str | None = None) -> None:
        if not agents or not all(isinstance(agent, Agent | Workflow) for agent in agents):
            raise SetupError("App takes one or more agents or workflows, as in App(first, second)")
        self.name = require_name(name or agents[0].name)
        self.agents = agents
        read: set[str] = set()
        for agent in agents:
            source = agent._route.source
            if source and source.rpartition(".")[0] == agent.name:
                raise SetupError(f"{agent.name} cannot have its own topic {source} as its source")
            for topic in filter(None, (f"{agent.name}.input", source)):
                if topic in read:
                    raise SetupError(
                        f"two agents of one app would read {topic}: "
                        "rename one, or give it an app of its own"
                    )
                read.add(topic)
            agent._group = self.name


def routes(app: App) -> dict[str, Route]:
    return {agent.name: agent._route for agent in app.agents}
