"""Workloads, baselines and timing, defined once for `gist-triton bench`, asv and the GPU check."""
