"""Which partitions a worker has, and what it may do with each. State machines, with no I/O."""
