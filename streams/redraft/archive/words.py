"""A document's story in words, for someone who knows nothing of redraft's inside."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from redraft.archive.story import Story
from redraft.correction.events import Ending
from redraft.correction.feedback import clip, describe
from redraft.correction.learn import LEARNT
from redraft.correction.pieces import parent_in
from redraft.correction.steps import UNDO
from redraft.correction.trail import Facts, Sent

_REASONS = {
    "retries_exhausted": "no answer of the model passed the checks",
    "repeated_answer": "the model kept giving the same wrong answer",
    "escalated": "the model or a check said that it could not be done",
    "disputed": "two answers disagreed",
    "declined": "the app chose not to ask again",
    "rejected": "a person rejected it",
    "unreadable": "it could not be read",
    "too_large": "it was too large",
    "record_budget": "it would have cost more than one document may",
    "shared_budget": "the budget was used up",
    "provider_rejected": "the model's provider refused it",
    "provider_unavailable": "the model's provider kept failing on it",
    "outdated": "a newer version or a newer backfill came first",
    "unsure": "the record was not sure enough to go out unchecked",
    "audit": "it was drawn for a random check",
    "always": "a person checks every record",
}
_ROLES = {"system": "Instructions", "user": "Sent", "assistant": "Shown as an answer"}
_OVERRULED = ", and overruled the checks"
_QUOTE_CHARS = 120


@dataclass(slots=True)
class Section:
    title: str
    # Each is a sentence, or a label with a text that is shown as it is.
    items: list[str | tuple[str, str]] = field(default_factory=list)
    # A request's messages, in the same form. They are long, so a page folds them away.
    messages: list[str | tuple[str, str]] = field(default_factory=list)


def sections(story: Story) -> list[Section]:
    """The first says how it ended."""
    found = [Section(_headline(story), list(_outcome(story)))]
    shown: Sequence[Any] = ()
    for at, facts in story.entries:
        own = []
        for sent in facts.calls:
            messages = _messages_of(story.request(sent))
            own.append(_call(sent, _where(story, facts), _messages(story, sent, messages, shown)))
            shown = messages
        if facts.kind != "seen":
            own = own or [_without_call(facts, _where(story, facts))]
            own[-1].items += _verdict(facts)
        for each in own:
            each.title = f"{len(found)}. {each.title} ({_time(at)})"
            found.append(each)
    return found


def _headline(story: Story) -> str:
    if not story.ended:
        last = next((x for _, x in reversed(story.entries) if x.kind != "seen"), None)
        waits = last and (last.referred or last.kind == "refused")
        return "It waits for a person" if waits else "It has not ended"
    ending = story.ended.ending
    said = {
        "validated": "Its record was corrected" if ending.corrects else "It became a record",
        "fallback": "It got a stand-in, and no checked record,",
        "dead-letter": "It was given up, with no record,",
        "review": "It got only a draft, for a person to check,",
    }[ending.status]
    return f"{'Its key was deleted' if ending.is_tombstone else said} on {_time(story.ended.at)}"


def _family(story: Story) -> Iterator[str]:
    if (parent := parent_in(story.original.subject.headers)) and (layout := story.original.layout):
        pages = f"page{'s' * (len(layout.numbers) > 1)} {', '.join(map(str, layout.numbers))}"
        yield f"It is {pages} of {parent.id}, which came to {parent.agent}."
    for id, agent, status in story.sent_on:
        state = f"ended as {status}" if status else "has not ended, or was erased"
        yield f"{id} went to {agent}, and {state}." if agent else f"{id} went nowhere, by its kind."


def _outcome(story: Story) -> Iterator[str | tuple[str, str]]:
    yield from _family(story)
    if story.ended:
        ending = story.ended.ending
        if ending.reason:
            yield f"Why: {_why(ending.reason)}."
        if ending.error:
            yield "What went wrong", ending.error
        if ending.data is not None:
            yield "The draft" if ending.status == "review" else "The record", _json(ending.data)
        if ending.corrects:
            yield f"It replaces the record of {ending.corrects}."
        if ending.backfill:
            yield _backfilled(ending)
        if ending.reused:
            ids = (
                " and ".join({x.copy_of: 0 for _, x in story.entries if x.copy_of}) or ending.reused
            )
            yield f"The same document had come before, as {ids}. Its answer was used again."
        if ending.reviewed_by and ending.replaces and not story.decisions:
            yield f"The values that {ending.reviewed_by} had decided stand."
        elif ending.reviewed_by:
            yield f"{ending.reviewed_by} decided it{_OVERRULED * ending.is_overruled}."
        elif ending.status == "validated" and not ending.is_tombstone:
            yield "It passed every check. No person decided it."
        if ending.confidence is not None:
            yield f"Its score, which learns from reviews, was {ending.confidence:.0%}."
        if ending.tokens:
            price = "" if ending.dollars is None else f", or ${ending.dollars:.6f}"
            yield f"It cost {ending.tokens:,} tokens{price}."
        if quotes := [
            _quote(story, *each) for each in ending.evidence.items() if "start" in each[1]
        ]:
            yield "Where its values stand in the document", "\n".join(quotes)
    for by, at in {by: at for at, by in reversed(story.seen)}.items():
        yield f"{by} opened it on the review screen, first on {_time(at)}."
    key, headers = story.original.given_key, dict(story.original.subject.headers)
    if headers.pop("redraft-replays", None):
        yield "It had been given up before, and was sent again."
    labels = {
        **({} if key is None else {"key": key}),
        **{f"header {k}": v for k, v in headers.items()},
    }
    if labels:
        yield (
            "It came with",
            "\n".join(f"{k}: {v.decode(errors='replace')}" for k, v in labels.items()),
        )
    yield f"Its origin, by which topics and other documents name it, is {story.original.origin}."


def _backfilled(ending: Ending) -> str:
    if not ending.replaces:
        return "A backfill ran it."
    fate = "It replaces that." if ending.status == "validated" else "This changes nothing of that."
    return f"A backfill ran it again, as it had the record of {ending.replaces}. {fate}"


def _quote(story: Story, path: str, place: Any) -> str:
    text = " ".join(story.original.text[place["start"] : place["end"]].split())
    page = f", on page {place['page']}" if "page" in place else ""
    return f'{path}: "{clip(text, _QUOTE_CHARS)}"{page}'


def _where(story: Story, facts: Facts) -> str:
    """Nothing for a lone agent's only step."""
    step = facts.step.removesuffix(story.original.agent).strip()
    if step.startswith(UNDO):
        return f", to undo the step {step.removeprefix(UNDO)}"
    if step.startswith("("):
        return f", for {step.replace('(', '').replace(')', '')}"
    return f", in the step {step}" if step else ""


def _call(sent: Sent, where: str, messages: list[str | tuple[str, str]]) -> Section:
    asked = "was asked to check the answer" if sent.is_review else "was asked"
    got: str | tuple[str, str] = f"The call failed: {sent.error}."
    if sent.answer is not None:
        got = "Its answer", sent.answer
    return Section(f"The model {sent.model} {asked}{where}", [got], messages)


def _without_call(facts: Facts, where: str) -> Section:
    if facts.by is not None:
        if facts.record is None:
            return Section(f"{facts.by} rejected it{where}", [("Their reason", facts.error or "")])
        overruled = _OVERRULED * facts.is_overruled
        return Section(
            f"{facts.by} decided it{where}{overruled}", [("Their record", _json(facts.record))]
        )
    if facts.drafted_by:
        source = f"The answer for {facts.copy_of or facts.drafted_by} was used again"
        source = "A draft was made from earlier reviews" if facts.drafted_by == LEARNT else source
        return Section(f"{source}{where}, with no call", [("The draft", facts.answer or "")])
    if facts.is_merge:
        return Section(f"The answers for its parts were put together{where}")
    if facts.answer is not None:
        return Section(f"The last answer was checked{where}")
    if facts.record is not None:
        return Section(f"The app's code ran{where}", [("Its result", _json(facts.record))])
    return Section(f"The app's code ran{where}")


def _verdict(facts: Facts) -> Iterator[str | tuple[str, str]]:
    if facts.violations:
        yield "The checks refused it", "\n".join(map(describe, facts.violations))
    if facts.error and facts.by is None and not (facts.calls and facts.calls[-1].answer is None):
        yield "What went wrong", facts.error
    if facts.kind == "passed" and (facts.calls or facts.answer or facts.is_merge):
        checks = f", and passed the checks {', '.join(facts.checks)}" if facts.checks else ""
        yield f"It had the right fields and types{checks}."
    if facts.referred:
        yield f"It was sent to a person, as {_why(facts.referred)}."


def _messages_of(request: dict[str, Any]) -> list[Any]:
    system = [{"role": "system", "content": request["system"]}] if "system" in request else []
    return [*system, *request["messages"]]


def _messages(
    story: Story, sent: Sent, messages: Sequence[Any], before: Sequence[Any]
) -> list[str | tuple[str, str]]:
    """Those that the request before it began with are not repeated."""
    pairs = zip(messages, before, strict=False)
    same = next((at for at, (a, b) in enumerate(pairs) if a != b), min(len(messages), len(before)))
    own = len(messages) - len(sent.turns)
    items: list[str | tuple[str, str]] = []
    if same:
        items.append(f"It began as the last request did, for {same} message{'s' * (same > 1)}.")
    for at, message in enumerate(messages[same:], same):
        label, text = _ROLES.get(message["role"], message["role"]), _text(message["content"])
        if at < own and message["role"] != "system":
            is_alike = at >= own - 2 * len(sent.lookalikes)
            kind = "a similar, checked document" if is_alike else "an example"
            label = f"Shown as {kind}" if message["role"] == "user" else "Shown as its record"
        items.append("Sent: the whole document." if text == story.original.text else (label, text))
    return items


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "(a picture of a page)") for part in content)


def _why(reason: str) -> str:
    return _REASONS.get(reason, f"the app failed on it ({reason})")


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d at %H:%M:%S UTC")
