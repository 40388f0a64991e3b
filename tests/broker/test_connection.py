"""aiokafka's connection on the event loop that a worker uses."""

import asyncio

import aiokafka
import pytest
import uvloop
from aiokafka.protocol.metadata import MetadataRequest

from redraft.broker.kafka import connection


@pytest.mark.parametrize("turns", range(4))
def test_a_send_just_after_a_connection_is_reset_is_a_connection_error(broker, turns):
    async def send():
        host, _, port = broker.address.rpartition(":")
        line = await connection.create_conn(host, int(port))
        line._writer.transport.abort()
        for _ in range(turns):
            await asyncio.sleep(0)
        with pytest.raises(aiokafka.errors.KafkaConnectionError):
            await line.send(MetadataRequest([]))

    uvloop.run(send())
