"""The `ketflow` command."""
