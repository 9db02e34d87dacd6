"""The service on Kafka: its roles, its journal and how it restores."""
