"""Runs the binary that came in the same wheel."""

import dataclasses
import functools
import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any, TypeVar

Path = str | os.PathLike[str]
Flag = Path | int | float | bool | Sequence[str | int] | None
Json = Mapping[str, Any]
T = TypeVar("T")


class TacosError(ValueError):
    """Bad input, with the command's message."""


class CheckFailed(TacosError):
    """A check that failed on good input, such as a missed threshold: the command's exit status 1."""


def command(name: str, *arguments: Path, **flags: Flag) -> Any:
    """The JSON report of any command, such as `command("place vnpu", cores=4)`."""
    return report(name, arguments, flags)[0]


def report(
    name: str, arguments: Sequence[Path | None], flags: Mapping[str, Flag], stdin: bytes = b""
) -> tuple[Any, tuple[str, ...]]:
    """A command's JSON and its notes."""
    stdout, notes = run(name, arguments, flags, stdin, "--format=json")
    return json.loads(stdout), notes


def run(
    name: str, arguments: Sequence[Path | None], flags: Mapping[str, Flag], stdin: bytes, *own_flags: str
) -> tuple[bytes, tuple[str, ...]]:
    """A command's output and its notes."""
    given = [os.fspath(argument) for argument in arguments if argument is not None]
    line = [_binary(), *name.split(), *own_flags, *_spell(flags), "--", *given]
    plain = {**os.environ, "NO_COLOR": "1", "CLICOLOR_FORCE": "0"}
    done = subprocess.run(line, input=stdin, capture_output=True, env=plain, check=False)
    told = "\n" + done.stderr.decode(errors="replace")
    notes, _, error = told.partition("\nerror: ")
    if done.returncode != 0:
        kind = CheckFailed if done.returncode == 1 else TacosError
        raise kind((error or told).strip() or f"tacos ended with status {done.returncode}")
    return done.stdout, tuple(note.strip() for note in notes.split("\nnote: ")[1:])


def typed(kind: type[T], found: Json, **others: Any) -> T:
    """The dataclass whose fields are `others` and keys of `found`. A key that is left out is None."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: found.get(name) for name in names} | others)


def _spell(flags: Mapping[str, Flag]) -> Iterator[str]:
    for name, value in flags.items():
        # `for_`, since `for` is Python's.
        flag = "--" + name.rstrip("_").replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, Sequence) and not isinstance(value, str):
            if name.startswith(("fail_", "slow_")):
                yield from (f"{flag}={each}" for each in value)
            else:
                yield f"{flag}={','.join(map(str, value))}"
        elif value is not None and value is not False:
            yield f"{flag}={value}"


@functools.cache
def _binary() -> str:
    # A build leaves a second record in the clone, which lists only sources.
    files = (file for record in metadata.distributions(name="tacos-collectives") for file in record.files or [])
    found = next((file for file in files if file.name in ("tacos", "tacos.exe")), None)
    if found is None:
        raise TacosError("the tacos command is not installed with this package; run `pip install .` in its clone")
    return str(found.locate())
