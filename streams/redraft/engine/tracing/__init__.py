"""Traces of hops, calls and checks."""
