"""Makes `"tacos"` the name of a back end. `import torch` calls this, so it must be quick and change nothing else."""

from typing import Any

NAME = "tacos"


class _Plugins(dict[str, Any]):
    """Once PyTorch lists any plugin, a group of `"cpu:gloo"` gets no default back end. So ours is found but not listed."""

    def keys(self) -> Any:
        return [name for name in self if name != NAME.upper()]


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and NAME.upper() not in dist.Backend._plugins:
        dist.Backend._plugins = _Plugins(dist.Backend._plugins)
        devices = ["cpu", "cuda"] if dist.is_nccl_available() else ["cpu"]
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=devices)


def _create(*options: Any) -> Any:
    from .torch._backend import create

    return create(*options)
