"""The service on Kafka: its roles, the state that it stores, and how it restores."""
