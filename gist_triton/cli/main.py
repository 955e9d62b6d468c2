"""The entry point."""

import argparse
import sys
from collections.abc import Sequence

import torch

from gist_triton.cli import bench, demo, features, predict, train


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="gist-triton", description="Kernels for graph transformers.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in {
        "features": features,
        "train": train,
        "predict": predict,
        "bench": bench,
        "demo": demo,
    }.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (ValueError, OSError, MemoryError, torch.OutOfMemoryError, ImportError) as error:
        sys.exit(f"gist-triton: {str(error) or 'out of memory'}")
    except KeyboardInterrupt:
        sys.exit(130)
