"""Finds each option's value: a flag, else a variable, else the local file, else the global one."""

import difflib
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dotenv.parser import parse_stream

from depute.cli.calling.options import OPTIONS, Options
from depute.protocol.errors import SetupError, quoted

_VARIABLES = {each.variable: each.name for each in OPTIONS.values()}
_CREDENTIALS = {"bearer", "api_key", "client_key_password"}

# For each option's name, what was written and where.
_Layer = dict[str, tuple[object, str]]


class Configuration(NamedTuple):
    options: Options
    # Where each option that is not at its default comes from.
    sources: dict[str, str]
    warnings: list[str]

    def is_flag(self, name: str) -> bool:
        return self.sources.get(name) == f"flag {OPTIONS[name].flag}"


def configure(flags: Mapping[str, object], only: str = "") -> Configuration:
    """With `only`, no other option is read, so that a mistake in one does not matter."""
    warnings: list[str] = []
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for layer in _layers(flags, warnings):
        found = {
            name: value
            for name, (given, source) in layer.items()
            if name not in values and only in ("", name)
            if (value := OPTIONS[name].read(given, source.removeprefix("flag "))) is not None
        }
        if found.get("wait") and found.get("async_"):
            raise SetupError(f"{layer['async_'][1]} and {layer['wait'][1]} conflict; give one.")
        # The two are one choice, which the higher source makes.
        if values.get("wait") or values.get("async_"):
            found = {name: found[name] for name in found.keys() - {"wait", "async_"}}
        values |= found
        sources |= {name: layer[name][1] for name in found}
    return Configuration(Options(**values), sources, warnings)


def _layers(flags: Mapping[str, object], warnings: list[str]) -> Iterator[_Layer]:
    yield {name: (flags.get(name), f"flag {each.flag}") for name, each in OPTIONS.items()}
    yield {name: (os.getenv(key), f"variable {key}") for key, name in _VARIABLES.items()}
    if named := flags.get("config") or os.getenv("A2ACLI_CONFIG"):
        yield _read(Path(os.path.expanduser(str(named))), warnings)
    elif local := _local_file(warnings):
        yield _read(local, warnings)
    home = os.getenv("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    if os.path.isfile(path := Path(home, "a2a-cli", ".env")):
        yield _read(path, warnings)


def _local_file(warnings: list[str]) -> Path | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if not os.path.isfile(path := folder / ".env"):
            continue
        # Whoever can write to /tmp could otherwise choose the agent that gets the user's token.
        if os.name != "posix" or path.stat().st_uid in (0, os.getuid()):
            return path
        warnings.append(f"{path} is another user's, and is ignored; name it with --config.")
    return None


def _read(path: Path, warnings: list[str]) -> _Layer:
    """The file may be another program's as well, so only our own lines are judged."""
    layer: _Layer = {}
    for key, value, original, _ in parse_stream(io.StringIO(_text(path))):
        written = original.string.lstrip()
        line = original.line + original.string.removesuffix(written).count("\n")
        place = f"{path}, line {line}"
        if value is None or key is None:
            if "A2ACLI_" in written.partition("#")[0].upper():
                raise SetupError(f"{place}: write A2ACLI_NAME=value, and close any quote.")
        elif key in _VARIABLES and key != "A2ACLI_CONFIG":
            layer[_VARIABLES[key]] = value, f"{key} in {place}"
        elif "A2ACLI_" in key.upper():
            close = difflib.get_close_matches(key.upper(), _VARIABLES.keys() - {key}, 1, 0.85)
            guess = f"; did you mean {close[0]}?" if close else "."
            warnings.append(f"{place}: {quoted(key)} is no option of a file, and is ignored{guess}")
    if _CREDENTIALS & layer.keys() and os.name == "posix" and path.stat().st_mode & 0o004:
        warnings.append(f"{path} holds a credential that every user can read; chmod it to 600.")
    return layer


def _text(path: Path) -> str:
    try:
        if "\0" not in (text := path.read_text("utf-8-sig")):
            return text
    except OSError as error:
        raise SetupError(f"Cannot read {path} ({error.strerror}); check --config.") from None
    except UnicodeDecodeError:
        pass
    raise SetupError(f"{path} is not UTF-8; save it as that, or name another file with --config.")
