"""Checking and preparing the tensors of an attention op. All of it traces under torch.compile."""

import math

import torch
from torch import Tensor

from gist_kernels.host.buffers import empty
from gist_triton.limits import MAX_HEAD_WIDTH

_FEW_VALUES = 1 << 16
_GPU_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_CPU_DTYPES = (*_GPU_DTYPES, torch.float64)


def supports(tensor: Tensor) -> bool:
    return tensor.dtype in _CPU_DTYPES if tensor.is_cpu else tensor.is_cuda and tensor.dtype in _GPU_DTYPES


def accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def _autocast_dtype(tensor: Tensor) -> torch.dtype:
    device = tensor.device.type
    if tensor.is_floating_point() and tensor.dtype != torch.float64 and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return tensor.dtype


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`to` takes microseconds to do nothing."""
    return tensor if dtype == tensor.dtype else tensor.to(dtype)


def autocast(tensor: Tensor) -> Tensor:
    """What autocast would give a matrix product."""
    return cast(tensor, _autocast_dtype(tensor)) if torch._C._is_any_autocast_enabled() else tensor


def _fits(tensor: Tensor, shape: dict[str, int | None]) -> bool:
    for size, found in zip(shape.values(), tensor.shape, strict=False):
        if size is not None and size != found:
            return False
    return tensor.dim() == len(shape)


def checked(name: str, tensor: Tensor, shape: dict[str, int | None], like: Tensor | None = None) -> Tensor:
    """`tensor` after autocast, if it has the sizes that `shape` fixes and the dtype and device of `like`."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not a {type(tensor).__name__}")
    if not _fits(tensor, shape):
        wanted = ", ".join(label if size is None else f"{label}={size}" for label, size in shape.items())
        raise ValueError(f"{name} must have shape [{wanted}], not {list(tensor.shape)}")
    tensor = autocast(tensor)
    if like is None:
        return tensor
    if tensor.device != like.device:
        raise ValueError(f"{name} is on {tensor.device} but q is on {like.device}; move them to one device")
    if tensor.dtype != like.dtype:
        raise TypeError(f"{name} is {tensor.dtype} but q is {like.dtype}; give them one dtype")
    return tensor


def checked_qkv(q: Tensor, k: Tensor, v: Tensor, label: str, owner: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """q, k [rows, H, D] and v [rows, H, Dv], with the rows and device of `owner` [rows]. v stays k if it was."""
    query = checked("q", q, {label: owner.shape[0], "H": None, "D": None})
    rows, heads, width = query.shape
    key = checked("k", k, {label: rows, "H": heads, "D": width}, query)
    value = key if v is k else checked("v", v, {label: rows, "H": heads, "Dv": None}, query)
    if query.device != owner.device:
        raise ValueError(f"q is on {q.device} but the graphs are on {owner.device}; move them with .to(device)")
    if not supports(query):
        raise TypeError(f"q must be float32, float16 or bfloat16, or float64 on the CPU; not {q.dtype} on {q.device}")
    if heads < 1 or not (1 <= width <= MAX_HEAD_WIDTH and 1 <= value.shape[2] <= MAX_HEAD_WIDTH):
        raise ValueError(
            f"there must be at least one head, with D and Dv from 1 to {MAX_HEAD_WIDTH}; "
            f"not H={heads}, D={width}, Dv={value.shape[2]}"
        )
    return query, key, value


def dropout_seed(dropout_p: float, device: torch.device) -> Tensor | None:
    """[2] int32 from the device's generator, where it stays: no host waits for it."""
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p must be from 0 to 1, not {dropout_p}")
    return torch.randint(2**31 - 1, (2,), dtype=torch.int32, device=device) if dropout_p > 0 else None


def dense_rows(tensor: Tensor) -> Tensor:
    """Kernels take [rows, H, D] with any row stride. Other strides cost a copy."""
    if tensor.is_contiguous():
        return tensor
    _, heads, width = tensor.shape
    in_order = (width == 1 or tensor.stride(2) == 1) and (heads == 1 or tensor.stride(1) == width)
    return tensor if in_order else tensor.contiguous()


def fresh(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """An unwritten contiguous output, by default of the shape of `like`, which is a fake tensor while compiling."""
    is_real = like.is_cpu and type(like) in (Tensor, torch.nn.Parameter)
    if is_real and (math.prod(shape) if shape else like.numel()) > _FEW_VALUES:
        return empty(shape or like.shape, dtype or like.dtype)
    if shape:
        return like.new_empty(shape, dtype=dtype)
    return torch.empty_like(like, dtype=dtype, memory_format=torch.contiguous_format)
