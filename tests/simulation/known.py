"""Faults that are known and not yet mended. A finding that one of them explains fails no run."""

KNOWN = {}


def cause_of(finding, run):
    return next((name for name, explains in KNOWN.items() if explains(finding, run)), None)
