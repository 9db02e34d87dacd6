"""What runs: the commands, the Kafka service and the image sidecar."""
