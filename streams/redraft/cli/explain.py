"""`redraft explain`"""

import textwrap
from collections.abc import Iterable

import click

from redraft.archive import opening
from redraft.cli import options, running
from redraft.cli.terminal import one_line, say, say_json
from redraft.correction.erasure import Subject
from redraft.correction.phrases import plural
from redraft.settings import Settings
from redraft_validators import SetupError


@click.command("explain")
@options.name
@click.argument("id")
@options.as_json
def command(name: str, id: str, as_json: bool) -> None:
    """Say why a document of agent NAME has its record.

    It shows the document, each request and answer, and who saw and decided it. With --json, each
    time that the id ended is one line, oldest first. It needs REDRAFT_ARCHIVE.

    \b
    Example:
      redraft explain invoices inv-1042
    """
    archive = opening.required(Settings.load(), "explain")
    from redraft.archive import reading, story, words

    id = id.encode(errors="replace").decode()

    async def show() -> tuple[int, int]:
        count = unended = 0
        for each in await archive.read(story.find, name, id):
            found = await archive.read(story.story, each.name)
            if not found or archive.erasures.cover(found.original.subject):
                continue
            count, unended = count + 1, unended + (not found.ended)
            if not as_json:
                first, *rest = words.sections(found)
                say(f"== {one_line(id, 200)}: {first.title}")
                _say([*first.items, ("The document", found.original.text)], "")
                for section in rest:
                    say(f"\n{one_line(section.title, 400)}")
                    _say([*section.messages, *section.items], "  ")
                say()
            elif found.ended:
                say_json(story.as_json(found))
        return count, unended

    async def why_not() -> str:
        agents, shown = await archive.read(reading.agents), one_line(id, 200)
        if name not in agents:
            return reading.no_agent(name, agents)
        if archive.erasures.cover(Subject(name, "", id)):
            return f"{shown} has been erased"
        if keyed := await archive.read(story.find, name, id, id.encode(), 5):
            ids = ", ".join(dict.fromkeys(one_line(each.id, 200) for each in reversed(keyed)))
            return f"{shown} is a key, and its latest documents have the ids {ids}"
        return (
            f"the archive has no document of {name} with the id {shown}: "
            "it may be misspelt, not yet read, erased, or older than REDRAFT_ARCHIVE_DAYS"
        )

    count, unended = running.run(show())
    if not count:
        raise SetupError(running.run(why_not()))
    if unended and as_json:
        say(f"{plural(unended, 'document')} with this id not ended: see without --json", err=True)


def _say(items: Iterable[str | tuple[str, str]], indent: str) -> None:
    """A document's lines get a prefix, so that none can pass for the command's own output."""
    for each in items:
        if isinstance(each, str):
            say(indent + one_line(each, 2000))
        else:
            quoted = textwrap.indent(each[1], f"{indent}  | ", lambda line: True)
            say(f"{indent}{each[0]}:\n{quoted}")
