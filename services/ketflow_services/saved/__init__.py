"""The records that the services keep in Kafka and on disk."""
