"""Exact counts for all pairs, from bitsets."""
