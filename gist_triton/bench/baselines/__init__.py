"""What users would otherwise run, written to be fast. Tests check that each gives our result."""
