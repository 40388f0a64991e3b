"""What the registry's client raises. It needs no extra."""


class RegistryDown(OSError):
    """No message could be read or written for now. The text is safe to log."""
