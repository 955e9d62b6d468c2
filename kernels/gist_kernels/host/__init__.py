"""What the Numba kernels share: SIMD, compilation, threads and buffers."""
