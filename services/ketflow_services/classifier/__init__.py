"""Events in, predictions out: one pipeline, and its file and Kafka transports."""
