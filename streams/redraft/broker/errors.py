"""How a broker fails."""


class BrokerError(Exception):
    """The broker is down, or refuses. `kind` is its name for the cause, and is safe to log."""

    def __init__(self, kind: str, said: str = "") -> None:
        super().__init__(said or kind)
        self.kind = kind


class MessageTooLarge(BrokerError):
    """The topic will never take this message."""


class MetadataTooLarge(BrokerError):
    """A commit's metadata is over the broker's limit."""


class NotAuthorized(BrokerError):
    """This login may not read the topic."""


class Fenced(BrokerError):
    """The message was not sent, because its fence or another message's had closed."""
