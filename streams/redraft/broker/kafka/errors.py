"""aiokafka's errors as ours."""

import contextlib
from collections.abc import Iterator

from aiokafka import errors

from redraft.broker.errors import BrokerError, MetadataTooLarge, NotAuthorized

_KINDS: dict[type, type[BrokerError]] = {
    errors.OffsetMetadataTooLargeError: MetadataTooLarge,
    errors.TopicAuthorizationFailedError: NotAuthorized,
}


def as_ours(error: BaseException) -> BaseException:
    if not isinstance(error, errors.KafkaError | TimeoutError):
        return error
    return _KINDS.get(type(error), BrokerError)(type(error).__name__, str(error))


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, TimeoutError) as error:
        raise as_ours(error) from None
