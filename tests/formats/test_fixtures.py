"""A format's fixtures stand for what its release stored, so they never change."""

from pathlib import Path

import pytest

from releases import RELEASES, unpack

FOLDER = Path(__file__).parent


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("format", RELEASES)
def test_the_fixtures_are_as_their_release_left_them(format, tmp_path):
    unpack(RELEASES[format], tmp_path / "released", path := f"tests/formats/{format}")
    assert contents(FOLDER / str(format)) == contents(tmp_path / "released" / path)
