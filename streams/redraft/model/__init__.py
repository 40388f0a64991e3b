"""Calls to the model: the only package that knows the providers' SDKs."""
