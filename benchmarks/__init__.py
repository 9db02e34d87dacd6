"""Benchmarks: each measures ketflow beside its peers in one run."""
