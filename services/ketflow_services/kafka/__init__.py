"""Kafka for the service and the sidecar: clients, topics and transactions."""
