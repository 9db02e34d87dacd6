"""Backends that run circuits through Qiskit."""
