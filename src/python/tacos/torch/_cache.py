"""Schedules and probes on disk. What is damaged counts as missing, and a folder that cannot be written as empty."""

import contextlib
import functools
import hashlib
import json
import os
import pathlib
import tempfile

from .._command import _binary


def read(key: object) -> bytes | None:
    with contextlib.suppress(OSError, RuntimeError):
        name = _name(key)
        checksum, _, data = (_folder() / name).read_bytes().partition(b"\n")
        if checksum == _checksum(name, data):
            return data
    return None


def write(key: object, data: bytes) -> None:
    """Whole or not at all, since other jobs read beside it."""
    with contextlib.suppress(OSError, RuntimeError):
        name, folder = _name(key), _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as drafts:
            draft = pathlib.Path(drafts, name)
            draft.write_bytes(_checksum(name, data) + b"\n" + data)
            draft.replace(folder / name)


def _folder() -> pathlib.Path:
    shared = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tacos")
    return pathlib.Path(os.environ.get("TACOS_CACHE") or shared).expanduser()


def _name(key: object) -> str:
    return hashlib.sha256(json.dumps([_version(), key], sort_keys=True, default=str).encode()).hexdigest()[:32]


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).hexdigest().encode()


@functools.cache
def _version() -> str:
    """Of the program that searches. Builds from git share a version number."""
    return hashlib.sha256(pathlib.Path(_binary()).read_bytes()).hexdigest()
