"""Telling a record from what a model puts around it, or sends in its place."""

from dataclasses import dataclass
from typing import Any

from redraft_validators.answer.decode import Unreadable, decode_nested
from redraft_validators.answer.names import is_akin
from redraft_validators.schema.shape import Form, Shape, fits

_SCHEMA_WORDS = frozenset(
    {"type", "title", "description", "properties", "required", "additionalProperties", "$schema"}
)
_TYPING_WORDS = ("type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const")
_TOOL_CALL_WORDS = frozenset({"id", "type", "name", "function", "arguments", "parameters"})
# Names that say nothing of what a list holds. Under `errors`, it would be another list.
_LIST_NAMES = {"items", "list", "array", "data", "result", "results", "records", "rows", "values"}
_LIST_NAMES |= {"root", "entries", "answer", "output", "response"}
_OBJECT = (Form("object"),)
_MAX_WRAPPERS = 5


@dataclass(frozen=True, slots=True)
class Escalated:
    """The model says that the document does not hold the answer."""

    why: str


class Envelope:
    """Knows the ways in which a record of one shape may arrive."""

    def __init__(self, shape: Shape, name: str) -> None:
        self._shape = shape
        self._name = name
        self._objects = [form for form in shape if form.kind == "object"]
        self._names = {name for form in self._objects for name in form.spellings}
        self._open = any(form.kind == "any" or form.extra for form in shape)
        self.lists = any(form.kind in ("array", "any") for form in shape)
        self.escalation_key = "escalate"
        while self.escalation_key in self._names:
            self.escalation_key = f"_{self.escalation_key}"
        self.keys = self._names | {"record", self.escalation_key} if self._names else set()

    def holds_record(self, value: Any) -> bool:
        try:
            value = self.unwrap(value, is_wrapped=False)
        except Unreadable as fault:
            return fault.rule == "ambiguous"
        return isinstance(value, Escalated) or self._resembles(value)

    def unwrap(self, value: Any, *, is_wrapped: bool) -> Any:
        """The record inside `value`, or `Escalated`. `is_wrapped` if we asked for our wrapper."""
        is_inside = False
        for _ in range(_MAX_WRAPPERS):
            if isinstance(value, str):
                value = decode_nested(value, self._shape)
            if isinstance(value, list) and len(value) == 1 and self._objects and not self.lists:
                value = value[0]
            if not isinstance(value, dict):
                return value
            if (why := self._escalation(value, is_inside)) is not None:
                return Escalated(why.encode(errors="replace").decode().strip() or "no reason given")
            if self._is_schema(value):
                raise Unreadable(
                    "this is the schema; reply with the document's values instead", "schema_echoed"
                )
            if (arguments := None if is_inside else self._arguments(value)) is not None:
                value = arguments
            elif "record" in value and self._is_ours(value, is_wrapped, is_inside):
                value, is_inside = value["record"], True
            elif (key := self._other_wrapper(value)) is not None:
                value = value[key]
            else:
                self._refuse_misplaced(value)
                return value
        raise Unreadable("the record is wrapped many times; reply with the record alone")

    def _resembles(self, value: Any) -> bool:
        if isinstance(value, dict):
            return self._open or not self._names.isdisjoint(value)
        return isinstance(value, list) and self.lists

    def _escalation(self, value: dict[str, Any], is_inside: bool) -> str | None:
        """Why the model gives up, if it does."""
        why = value.get(self.escalation_key)
        if isinstance(why, str) and (
            len(value) == 1 or (why.strip() and not (self._open and is_inside))
        ):
            return why
        why = value.get("escalate")
        if not isinstance(why, str) or len(value) > 1:
            return None
        # The schema has a field of this name, and the model may have used it to escalate.
        fields = [
            form.spellings["escalate"] for form in self._objects if "escalate" in form.spellings
        ]
        texts = [form for field in fields for form in field.shape if form.kind in ("string", "any")]
        if not fits(self._shape, value) or all(
            form.enum and why not in form.enum for form in texts
        ):
            return why
        if len(self._names) > 1 and not all(form.enum for form in texts):
            raise Unreadable(
                f'give every field, or reply {{"{self.escalation_key}":"why"}} to give up',
                "ambiguous",
            )
        return None

    def _arguments(self, value: dict[str, Any]) -> Any:
        """The arguments, if `value` is a tool call that was written as text."""
        if not _TOOL_CALL_WORDS.issuperset(value):
            return None
        call = value["function"] if isinstance(value.get("function"), dict) else value
        key = "arguments" if "arguments" in call else "parameters"
        may_be_record = self._open or not self._names.isdisjoint(value.keys() & {key, "function"})
        if "name" not in call or (may_be_record and call["name"] != self._name):
            return None
        return (
            decode_nested(call[key], _OBJECT) if isinstance(call.get(key), str) else call.get(key)
        )

    def _is_ours(self, value: dict[str, Any], is_wrapped: bool, is_inside: bool) -> bool:
        """Whether the key `record` is our wrapper, and not a part of the record."""
        inner = value["record"]
        inner = decode_nested(inner, self._shape) if isinstance(inner, str) else inner
        beside = {key for key, item in value.items() if item is not None} - {"record"}
        is_escalation = isinstance(inner, dict) and inner.keys() == {self.escalation_key}
        may_be_record = is_escalation or self._resembles(inner)
        if "record" in self._names:
            if is_inside or value.keys() - {"record", self.escalation_key}:
                return False
            if not fits(self._shape, value):
                return may_be_record or is_wrapped
            # Only a record that could be nothing else has left the wrapper out.
            required = any(f.required for form in self._objects for f in form.fields.values())
            return is_escalation or (is_wrapped and (may_be_record or not required))
        has_fields = isinstance(inner, dict) and not self._names.isdisjoint(inner)
        is_expected = is_wrapped and not is_inside
        if self._open and not (is_expected or has_fields):
            return not (is_inside or beside) and (is_escalation or fits(self._shape, inner))
        if beside and (self._open or not self._names.isdisjoint(beside)):
            if may_be_record:
                raise Unreadable('some values lie outside "record"; put all inside it', "ambiguous")
            return False
        if any(self._is_another(value[key], inner) for key in beside):
            raise Unreadable('there is a second record beside "record"; give one', "ambiguous")
        return True

    def _is_another(self, value: Any, record: Any) -> bool:
        """Whether a value beside the wrapper holds a record that differs from the one inside."""
        items = value if isinstance(value, list) and not self.lists else [value]
        own = (each for each in items if each and each != record and self._resembles(each))
        return any(fits(self._shape, each) for each in own)

    def _other_wrapper(self, value: dict[str, Any]) -> str | None:
        """The key under which a model has put the record of its own accord."""
        if not self._names.isdisjoint(value) or (self._open and not self._names):
            return None
        if "properties" in value and _SCHEMA_WORDS.issuperset(value):
            key = "properties"
        elif len(value) == 1:
            (key,) = value
        else:
            return None
        inner = value[key]
        if isinstance(inner, list):
            return key if self.lists and self._is_our_list(key, inner) else None
        if self._open:
            # Any key is allowed, so it is a wrapper only if the schema's own keys are all inside.
            is_named = is_akin(key, self._name) or not fits(self._shape, value)
            has_fields = isinstance(inner, dict) and not self._names.isdisjoint(inner)
            return key if is_named and has_fields else None
        return key if self._resembles(inner) else None

    def _is_our_list(self, key: str, items: list[Any]) -> bool:
        forms = [item for form in self._shape for item in form.items]
        names = (self._name, *(form.title for form in forms))
        fields = {name for form in forms for name in form.spellings}
        return (
            key.lower() in _LIST_NAMES
            or any(name and is_akin(key, name) for name in names)
            or (bool(items) and all(isinstance(i, dict) and fields & i.keys() for i in items))
        )

    def _is_schema(self, value: dict[str, Any]) -> bool:
        properties = value.get("properties")
        if isinstance(properties, dict) and properties:
            described = list(properties.values())
        elif value.get("type") == "array" and "items" in value:
            described = [value["items"]]
        else:
            return False
        return all(
            isinstance(item, dict) and any(word in item for word in _TYPING_WORDS)
            for item in described
        ) and not fits(self._shape, value)

    def _refuse_misplaced(self, value: dict[str, Any]) -> None:
        """Where no field is required, a record in the wrong place would pass as an empty one."""
        if self._open or not self._objects or self._names.issuperset(value):
            return
        if all(any(field.required for field in form.fields.values()) for form in self._objects):
            return
        hidden = any(
            key not in self._names and isinstance(item, dict) and self._resembles(item)
            for key, item in value.items()
        )
        if hidden or self._names.isdisjoint(value):
            keys = ", ".join(dict.fromkeys(key for form in self._objects for key in form.fields))
            spaced = [f'"{key}"' for key in value if key.strip() in self._names - {key}]
            said = f"the record must be one object with the keys {keys}"
            raise Unreadable(said + "".join(f", not {key}" for key in spaced[:5]), "unknown_keys")
