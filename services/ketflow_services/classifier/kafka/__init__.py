"""The classifier as a Kafka service."""
