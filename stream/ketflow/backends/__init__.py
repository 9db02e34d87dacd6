"""Ways to run a circuit: the native engine and Qiskit primitives."""
