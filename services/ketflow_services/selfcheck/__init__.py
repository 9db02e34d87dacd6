"""Finds what keeps the service from working, for the log, the metrics, the page and `run`."""
