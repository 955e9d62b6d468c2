"""Shortest paths from the roots of a bag."""
