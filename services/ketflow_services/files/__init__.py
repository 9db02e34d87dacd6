"""The one file reader that `run`, `evaluate` and `send` share."""
