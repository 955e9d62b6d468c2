"""Exact counts for all pairs."""
