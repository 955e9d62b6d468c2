"""Shortcuts through Triton's interpreter that change no result."""

import dataclasses
from functools import cache, reduce

import numpy as np
from triton.runtime import interpreter


def patch_language_once_a_launch(monkeypatch):
    """The interpreter spends half of its time doing this again for each call of a helper."""
    patch, launch, done = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}
    monkeypatch.setattr(interpreter, "_patch_lang", lambda fn: done.get(fn) or done.setdefault(fn, patch(fn)))
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", lambda *args, **kw: done.clear() or launch(*args, **kw))


def skip_unread_overflow_checks(monkeypatch):
    """Outside debug mode the interpreter computes them, in over a third of its time, and then drops the result."""
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    monkeypatch.setattr(builder, "options", options)


def remember_numpy_types(monkeypatch):
    """The interpreter builds a table of all types for each operation."""
    look_up = cache(interpreter._get_np_dtype)
    monkeypatch.setattr(
        interpreter, "_get_np_dtype", lambda kind: np.dtype(np.uint64) if kind.scalar.is_ptr() else look_up(kind.scalar)
    )


def reduce_by_slices(self, inputs):
    """The interpreter calls a kernel's own combining function once for each element."""
    (values,) = inputs
    assert not self.keep_dims
    slices = np.moveaxis(values.handle.data, self.axis, 0)
    return reduce(self.combine_fn.fn, (self.to_tensor(part, values.dtype) for part in slices))


def hasten(monkeypatch):
    patch_language_once_a_launch(monkeypatch)
    skip_unread_overflow_checks(monkeypatch)
    remember_numpy_types(monkeypatch)
    monkeypatch.setattr(interpreter.ReduceOps, "generic_reduce", reduce_by_slices)
