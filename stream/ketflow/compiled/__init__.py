"""numba's set-up, and the SIMD helpers that kernels share."""
