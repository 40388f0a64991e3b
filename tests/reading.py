"""Reads a file in this process, for tests of what its text is."""

import pytest

from redraft import Grounded
from redraft.correction.unread import NOTE
from redraft.readers import child, kinds
from redraft.readers.request import Request


def answer(data, name="", **limits):
    limits = {"max_pages": 1000, "max_characters": 262_144, "seconds": 900} | limits
    return child._answer(Request(kinds.kind_of(data, name=name), len(data), **limits), data)


def text_of(data, name=""):
    said = answer(data, name)
    return said["text"] if "text" in said else pytest.fail(str(said))


def mail_text(message):
    return text_of(bytes(message), "mail.eml")


def unread(data, name=""):
    return NOTE.findall(text_of(data, name))


def grounds(value, text):
    return not Grounded("value")({"value": value}, text)


def cells(text):
    return [line.split("\t") for line in text.split("\n")]
