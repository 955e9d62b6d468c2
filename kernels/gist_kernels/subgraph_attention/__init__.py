"""Attention along one axis of a bag: to a whole group of rows, or through a neighbour list."""
