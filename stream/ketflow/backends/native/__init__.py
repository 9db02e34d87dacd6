"""The native engine: batched statevectors with one row in each SIMD lane."""
