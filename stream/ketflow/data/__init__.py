"""Rows and labels as users bring them, turned into arrays."""
