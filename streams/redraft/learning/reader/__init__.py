"""A reader that learns where each field's value stands. It needs numpy, and no model."""
