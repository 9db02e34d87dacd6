"""Benchmarks of the quanvolution layer and its sidecar."""
