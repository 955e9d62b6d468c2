"""Exact counts for listed pairs, from bit-parallel searches."""
