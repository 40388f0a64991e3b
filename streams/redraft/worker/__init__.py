"""The driver for Kafka: it does what `ownership` and `scheduling` decide. Start at `worker.py`."""
