"""Sizes, counts and durations as people read and type them. 1 kB is 1,000 bytes."""

import re

_PREFIXES = "kMGT"


def format_bytes(count: float) -> str:
    for power in range(len(_PREFIXES), 0, -1):
        if abs(count) >= 1000**power:
            return f"{count / 1000**power:.1f} {_PREFIXES[power - 1]}B"
    return f"{count:.0f} B"


def parse_bytes(text: str) -> int | None:
    """The bytes in a size such as "500MB" or "1.5 GiB"; None if it is not one."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt])(i?)b?", text.strip().lower())
    if match is None:
        return None
    base = 1024 if match[3] else 1000
    return round(float(match[1]) * base ** (1 + _PREFIXES.lower().index(match[2])))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_seconds(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02d} min"
    return f"{minutes} min {rest:02d} s" if minutes else f"{rest} s"
