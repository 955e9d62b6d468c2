"""Attention whose scores and values depend on a vector for each pair."""
