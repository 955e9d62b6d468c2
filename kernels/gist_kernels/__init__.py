"""Kernels: validated tensors in, tensors out. Each op has a `cpu` and a `gpu` module with one interface."""
