"""Apache Kafka, through aiokafka and Faust. No other folder imports either."""
