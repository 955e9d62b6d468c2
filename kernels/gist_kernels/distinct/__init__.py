"""The distinct rows of a matrix, in order of first appearance."""
