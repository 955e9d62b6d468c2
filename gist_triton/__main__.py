"""`python -m gist_triton`, which is the form that torchrun needs."""

from gist_triton.cli.main import main

main()
