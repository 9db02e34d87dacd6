"""One circuit description, and the circuits built in it."""
