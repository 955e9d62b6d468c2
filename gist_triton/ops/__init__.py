"""The public operations: checks, torch registration and the choice of back end."""
