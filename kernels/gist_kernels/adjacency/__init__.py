"""Neighbour lists from edge lists."""
