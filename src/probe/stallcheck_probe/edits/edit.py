"""One way to make a change: `Edit` in `src/recording/edits.rs`."""

from __future__ import annotations

from dataclasses import dataclass, field

from .. import messages


@dataclass(frozen=True)
class Replacement:
    """Puts `text` in place of a range of the file's bytes."""

    file: str
    start: int
    end: int
    text: tuple[int, ...]


@dataclass
class ConfigKey:
    name: str
    path: list[str]
    wanted: object
    is_for_fire: bool = False


@dataclass
class Saving:
    #: Of a fetch's time.
    share: float
    place: messages.Place


@dataclass
class Cache:
    #: None for one in memory.
    folder: str | None
    bytes: float
    #: The time of a fetch that fills it, over that of a plain one.
    filling: float


@dataclass
class Copy:
    source: str
    destination: str
    #: The destination as the edit writes it.
    written: str


class Declined(Exception):
    """Says why a change is not made."""


@dataclass
class Edit:
    kind: str
    #: Words of the command, and those that take their place. With none to replace, they go at its end.
    replaces: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    replacements: list[Replacement] = field(default_factory=list)
    #: The supervisor completes the edit, once for each entry of a config file that has this key.
    config_key: ConfigKey | None = None
    #: Whether it is written at the call itself, and so reaches no other.
    at_call: bool = False
    #: The state that its replacements give each worker anew.
    cures: list[str] = field(default_factory=list)
    saving: Saving | None = None
    cache: Cache | None = None
    copy: Copy | None = None
    #: The function whose calls it moves into workers.
    moved_function: messages.Place | None = None
    #: Where that function is new: the replacements that only introduce it.
    extraction: list[Replacement] = field(default_factory=list)


_OPPOSITES = {"true": "false", "yes": "no", "on": "off", "1": "0", "y": "n"}
_OPPOSITES.update({off: on for on, off in _OPPOSITES.items()})


def truth_of(text: str) -> bool | None:
    return text.lower() in ("true", "yes", "on", "1", "y") if text.lower() in _OPPOSITES else None


def opposite(text: str) -> str | None:
    """`False` for `True`, and `no` for `yes`."""
    other = _OPPOSITES.get(text.lower())
    return other and (other.upper() if text.isupper() else other.title() if text.istitle() else other)


def in_the_style_of(text: str, wanted: object) -> str | None:
    """The wanted value as a file or a command that has `text` would write it. None where `text` is of another type."""
    if isinstance(wanted, bool):
        return opposite(text) if truth_of(text) is (not wanted) else None
    is_number = text.lstrip("-").isdigit() or text.lower() in ("null", "none")
    return str(wanted) if text != str(wanted) and (is_number or isinstance(wanted, str)) else None


def plain_name(name: str) -> str:
    """The same for `--num-workers`, `NUM_WORKERS` and `data._num_workers`."""
    return name.rpartition(".")[2].replace("-", "_").strip("_+").lower()
