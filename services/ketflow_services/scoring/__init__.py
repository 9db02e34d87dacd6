"""Scores predictions against labels, for the live page, `evaluate` and the demo."""
