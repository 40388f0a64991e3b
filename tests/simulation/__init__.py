"""Real workers on a virtual clock, against a broker, a model, a store and a budget in memory.

docs/internals/simulation.md says how to run it and how to add to it.
"""
