"""The Avro schema for a JSON Schema, and a record's JSON data as Avro's values."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, NoReturn
from uuid import UUID

from redraft_validators.schema.published import DECIMAL, NAIVE
from redraft_validators.schema.shape import kind_of
from redraft_validators.violation import SetupError, Violation

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# For a Decimal that sets no limits of its own.
_DIGITS, _PLACES = 38, 9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# A value and its path, to what Avro writes. It raises `_Misfit`.
Convert = Callable[[Any, str], Any]


class _Misfit(Exception):
    """Its arguments are the value's path, and what is wrong."""


@dataclass(frozen=True, slots=True)
class _Type:
    schema: Any
    # What tells it from the other members of a union: its name, or its plain type.
    label: str
    json_kinds: tuple[str, ...]
    convert: Convert


class Avro:
    """Raises `SetupError` for a schema that Avro cannot express."""

    def __init__(self, json_schema: dict[str, Any], name: str) -> None:
        self._root = json_schema
        self._names: set[str] = set()
        # By the `id` of a schema that has been given a name: later uses refer to that.
        self._named: dict[int, _Type] = {}
        self.schema, self._convert = self._union(json_schema, "", name)

    def value(self, data: Any) -> Any:
        return self._convert(data, "")

    def violations(self, data: Any) -> list[Violation]:
        """What Avro could not hold of this record, or only by changing it."""
        try:
            self.value(data)
        except _Misfit as misfit:
            return [Violation(misfit.args[0], misfit.args[1], "avro")]
        return []

    def _union(
        self, schema: Any, at: str, name: str, *, or_null: bool = False
    ) -> tuple[Any, Convert]:
        members = [*self._members(schema, at), *([(None, "null")] if or_null else [])]
        # Null goes first, so that it can be a field's default.
        members.sort(key=lambda member: member[1] != "null")
        types: dict[str, _Type] = {}
        for member, kind in members:
            found = self._type(member or {}, kind, at, name)
            known = types.setdefault(found.label, found)
            if known.schema != found.schema and id(member) not in self._named:
                _refuse(at, f"it is a union with two kinds of {found.label}")

        def convert(value: Any, path: str) -> Any:
            misfit = _Misfit(path, "is of a type that its schema does not list")
            for each in types.values():
                if kind_of(value) in each.json_kinds:
                    try:
                        converted = each.convert(value, path)
                    except _Misfit as error:
                        misfit = error
                    else:
                        return converted if len(types) == 1 else (each.label, converted)
            raise misfit

        schemas = [each.schema for each in types.values()]
        return schemas if len(schemas) > 1 else schemas[0], convert

    def _members(self, schema: Any, at: str, depth: int = 0) -> Iterator[tuple[Any, str]]:
        """Each alternative of the schema, with its JSON type."""
        if not isinstance(schema, dict) or depth > 32:
            _refuse(at, "it can hold anything")
        if "$ref" in schema:
            yield from self._members(self._target(schema["$ref"], at), at, depth + 1)
        elif "type" in schema:
            kinds = schema["type"]
            yield from ((schema, kind) for kind in ([kinds] if isinstance(kinds, str) else kinds))
        elif values := _values(schema):
            yield from ((schema, kind) for kind in dict.fromkeys(map(kind_of, values)))
        elif "properties" in schema:
            yield schema, "object"
        elif len(schema.get("allOf", ())) > 1:
            _refuse(at, "it is an allOf")
        else:
            for each in schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or [True]:
                yield from self._members(each, at, depth + 1)

    def _target(self, reference: str, at: str) -> Any:
        target: Any = self._root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        if not reference.startswith("#") or target is None:
            _refuse(at, f"it refers to {reference}")
        return target

    def _type(self, schema: dict[str, Any], kind: str, at: str, name: str) -> _Type:
        if kind in ("string", "object") and id(schema) in self._named:
            return self._named[id(schema)]
        match kind:
            case "object" if schema.get("properties"):
                return self._record(schema, at, name)
            case "object":
                values, each = self._union(schema.get("additionalProperties"), at, name)
                return _Type(
                    {"type": "map", "values": values},
                    "map",
                    (kind,),
                    lambda value, path: {k: each(v, f"{path}.{k}") for k, v in value.items()},
                )
            case "array":
                if schema.get("prefixItems") or isinstance(schema.get("items"), list):
                    _refuse(at, "it is a tuple")
                items, each = self._union(schema.get("items"), at, name)
                return _Type(
                    {"type": "array", "items": items},
                    "array",
                    (kind,),
                    lambda value, path: [each(v, f"{path}[{n}]") for n, v in enumerate(value)],
                )
            case "string":
                return self._text(schema, name)
            case "integer":
                return _Type("long", "long", ("integer", "number"), _long)
            case "number":
                return _Type("double", "double", ("integer", "number"), _double)
        return _Type(kind, kind, (kind,), lambda value, _: value)

    def _record(self, schema: dict[str, Any], at: str, name: str) -> _Type:
        if schema.get("additionalProperties") or schema.get("patternProperties"):
            _refuse(at, "it has both named fields and others")
        converts: dict[str, Convert] = {}

        def convert(value: Any, path: str) -> Any:
            for key in value.keys() - converts.keys():
                raise _Misfit(f"{path}.{key}".lstrip("."), "is not a field: leave it out")
            return {
                key: each(value.get(key), f"{path}.{key}".lstrip("."))
                for key, each in converts.items()
            }

        label, fields = self._name(schema, name, "object", convert), []
        for key, inner in schema["properties"].items():
            where = f"{at}.{key}".lstrip(".")
            if not _NAME.fullmatch(key):
                _refuse(where, "a name may hold only letters, digits and '_'")
            is_optional = key not in schema.get("required", ())
            found, converts[key] = self._union(inner, where, key, or_null=is_optional)
            field = {"name": key, "type": found}
            field |= _default(inner, found, converts[key])
            field |= {"doc": inner["description"]} if "description" in inner else {}
            fields.append(field)
        return _Type(
            {"type": "record", "name": label, "fields": fields}, label, ("object",), convert
        )

    def _text(self, schema: dict[str, Any], name: str) -> _Type:
        symbols = [each for each in _values(schema) if isinstance(each, str)]
        if symbols and all(map(_NAME.fullmatch, symbols)):
            convert = _parsing(
                lambda text: symbols[symbols.index(text)], "is not one of its values"
            )
            label = self._name(schema, name, "string", convert)
            enum = {"type": "enum", "name": label, "symbols": symbols}
            return _Type(enum, label, ("string",), convert)
        if DECIMAL in schema:
            digits, places = schema[DECIMAL]
            places = _PLACES if places is None else places
            # With no places given, any of its digits may stand before the point.
            digits = (digits + places * (schema[DECIMAL][1] is None)) if digits else _DIGITS
            decimal = {
                "type": "bytes",
                "logicalType": "decimal",
                "precision": digits,
                "scale": places,
            }
            return _Type(decimal, "bytes", ("string", "integer"), _decimal(digits, places))
        form = "naive" if schema.get(NAIVE) else schema.get("format", "")
        if form not in _FORMATS:
            return _Type("string", "string", ("string",), lambda value, _: value)
        plain, logical, convert = _FORMATS[form]
        return _Type({"type": plain, "logicalType": logical}, plain, ("string",), convert)

    def _name(self, schema: dict[str, Any], otherwise: str, kind: str, convert: Convert) -> str:
        wanted = re.sub(r"\W|^(?=\d)", "_", schema.get("title") or otherwise, flags=re.ASCII)
        name = wanted = wanted[:1].upper() + wanted[1:]
        while name in self._names:
            name = f"{wanted}{len(self._names)}" if name == wanted else f"{name}_"
        self._names.add(name)
        self._named[id(schema)] = _Type(name, name, (kind,), convert)
        return name


def _default(schema: Any, avro: Any, convert: Convert) -> dict[str, Any]:
    """With a default, a field can be added to a record that a registry already has."""
    if isinstance(avro, list) and avro[0] == "null":
        return {"default": None}
    if isinstance(schema, dict) and "default" in schema:
        with contextlib.suppress(_Misfit):
            return {"default": _as_json(convert(schema["default"], ""), avro)}
    # A schema does not show a `default_factory`, and these are what one nearly always makes.
    kind = avro["type"] if isinstance(avro, dict) else None
    if isinstance(schema, dict) and (schema.get("minItems") or schema.get("minProperties")):
        return {}
    return {"default": [] if kind == "array" else {}} if kind in ("array", "map") else {}


def _as_json(value: Any, avro: Any) -> Any:
    """As a schema writes a default. That of a union must be of its first member."""
    match value:
        case tuple((label, inner)):
            first = avro[0]
            if label != (first if isinstance(first, str) else first.get("name", first["type"])):
                raise _Misfit
            return _as_json(inner, first)
        case float() if not math.isfinite(value):
            raise _Misfit
        case list(items):
            return [_as_json(each, avro["items"]) for each in items]
        case dict(entries) if isinstance(avro, dict):
            types = {each["name"]: each["type"] for each in avro.get("fields", ())}
            return {k: _as_json(v, types.get(k, avro.get("values"))) for k, v in entries.items()}
        case dict():
            raise _Misfit  # Its record is only named here.
        case datetime():
            return (value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
        case date():
            return (value - _EPOCH.date()).days
        case time():
            return _as_json(datetime.combine(_EPOCH, value), avro)
        case Decimal():
            units = int(Fraction(value) * 10 ** avro["scale"])
            return units.to_bytes(units.bit_length() // 8 + 1, signed=True).decode("latin-1")
    return str(value) if isinstance(value, UUID) else value


def _refuse(at: str, why: str) -> NoReturn:
    raise SetupError(
        f"Avro cannot express {f'the field {at}' if at else 'this record'}: {why}. "
        'Change it, or use publish_as="json_schema"'
    )


def _values(schema: dict[str, Any]) -> list[Any]:
    return list(schema.get("enum") or ([schema["const"]] if "const" in schema else []))


def _parsing(parse: Callable[[Any], Any], otherwise: str) -> Convert:
    def convert(value: Any, path: str) -> Any:
        try:
            return parse(value)
        except (ValueError, ArithmeticError):
            raise _Misfit(path, otherwise) from None

    return convert


def _long(value: Any, path: str) -> int:
    if value != int(value) or not -(2**63) <= value < 2**63:
        raise _Misfit(path, "must be a whole number of at most 18 digits")
    return int(value)


def _double(value: Any, path: str) -> float:
    if isinstance(value, int) and abs(value) > 2**53:
        raise _Misfit(path, "must have at most 15 digits")
    return float(value)


def _decimal(digits: int, places: int) -> Convert:
    def parse(text: Any) -> Decimal:
        top, bottom = Decimal(text).as_integer_ratio()
        units, rest = divmod(top * 10**places, bottom)
        if rest or abs(units) >= 10**digits:
            raise ValueError
        return Decimal(f"{units}e-{places}")

    return _parsing(
        parse, f"must have at most {digits - places} digits and {places} decimal places"
    )


def _moment(text: str) -> datetime:
    """With no zone, fastavro would take the machine's."""
    moment = datetime.fromisoformat(text.upper())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _time_of_day(text: str) -> time:
    if (found := time.fromisoformat(text)).utcoffset():
        raise ValueError
    return found


_FORMATS = {
    "date": ("int", "date", _parsing(date.fromisoformat, "must be a date")),
    "date-time": ("long", "timestamp-micros", _parsing(_moment, "must be a date and time")),
    "naive": ("long", "local-timestamp-micros", _parsing(datetime.fromisoformat, "must be a time")),
    "time": ("long", "time-micros", _parsing(_time_of_day, "must be a time with no zone")),
    "uuid": ("string", "uuid", _parsing(UUID, "must be a UUID")),
}
