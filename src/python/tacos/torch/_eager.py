"""Keeps `torch.compile` out of what waits for other ranks."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def eager(function: Function) -> Function:
    """A compiled graph cannot hold these calls. It holds PyTorch's functional collectives, which make them."""
    return cast(Function, torch.compiler.disable(function))
