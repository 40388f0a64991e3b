"""Kafka's `Broker`."""

from contextlib import AbstractAsyncContextManager

from redraft.broker.interface import Client, Producer
from redraft.broker.kafka import connection
from redraft.broker.kafka.client import KafkaClient
from redraft.broker.kafka.producer import KafkaProducer
from redraft.broker.member import Listener, Member
from redraft.settings import Settings


class KafkaBroker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def check(self) -> None:
        await connection.require_broker(self._settings)

    def client(
        self, *, is_uncommitted: bool = False, is_sparse: bool = False
    ) -> AbstractAsyncContextManager[Client]:
        client = KafkaClient(self._settings, is_uncommitted=is_uncommitted, is_sparse=is_sparse)
        return client.open()

    def producer(self) -> AbstractAsyncContextManager[Producer]:
        return KafkaProducer(self._settings).open()

    def member(self, group: str, listener: Listener) -> Member:
        # Faust is slow to import, and only a worker needs it.
        from redraft.broker.kafka.faust_member import FaustMember

        return FaustMember(self._settings, group, listener)
