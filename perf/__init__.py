"""Benchmarks: workloads, baselines, the asv suite and the GPU check."""
