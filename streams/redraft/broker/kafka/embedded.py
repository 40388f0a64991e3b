"""A throwaway broker: librdkafka's mock cluster, which speaks Kafka's protocol.

It keeps about 5 MB a partition, in memory, and suits one worker. The Python client has no call
that sets it up, so its C functions are called directly.
"""

import contextlib
import ctypes
from collections.abc import Iterable, Iterator

import confluent_kafka.cimpl

_PRODUCER = 0


@contextlib.contextmanager
def embedded_broker(topics: Iterable[str], partitions: int) -> Iterator[str]:
    """Yields the address of a broker on loopback that has these topics."""
    # The extension module links librdkafka, so its symbols are found through it.
    library = ctypes.CDLL(confluent_kafka.cimpl.__file__)
    for name in ("rd_kafka_conf_new", "rd_kafka_new", "rd_kafka_mock_cluster_new"):
        getattr(library, name).restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p

    error = ctypes.create_string_buffer(512)
    size = ctypes.c_size_t(len(error))
    config = ctypes.c_void_p(library.rd_kafka_conf_new())
    library.rd_kafka_conf_set(config, b"log_level", b"0", error, size)
    client = ctypes.c_void_p(library.rd_kafka_new(_PRODUCER, config, error, size))
    if not client:
        raise RuntimeError(f"the embedded broker did not start: {error.value.decode()}")
    cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(client, 1))
    try:
        library.rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0)
        for topic in topics:
            library.rd_kafka_mock_topic_create(cluster, topic.encode(), partitions, 1)
        yield library.rd_kafka_mock_cluster_bootstraps(cluster).decode()
    finally:
        library.rd_kafka_mock_cluster_destroy(cluster)
        library.rd_kafka_destroy(client)
