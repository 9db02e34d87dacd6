"""A narrow port to Kafka, and the two clients behind it."""
