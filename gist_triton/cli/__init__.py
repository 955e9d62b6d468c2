"""The `gist-triton` command."""
