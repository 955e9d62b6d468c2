"""Keeping host-side preparation out of compiled graphs."""

import functools
from collections.abc import Callable

import torch


def eager[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Like `torch.compiler.disable`, without its second of imports for those who never compile."""

    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        compiler_loaded = "_dynamo" in vars(torch)
        return (disabled if compiler_loaded else function)(*args, **kwargs)

    return wrapper
