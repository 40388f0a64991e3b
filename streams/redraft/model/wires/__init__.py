"""The APIs that a model can be asked through. `wire.py` says what each must supply."""
