"""This module reads and writes JSON.

It is fast for ordinary data, and exact for the lone surrogates that models sometimes write.
"""

from __future__ import annotations

import json
import re
from typing import Any, NoReturn

import pydantic_core

_MANY_DIGITS = re.compile(r"[0-9][0-9.]{16}")


def dump_json(value: Any) -> bytes:
    """Return compact JSON in UTF-8. Raises `ValueError` or `TypeError` for a value that has none."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null", fallback=_listed)
    except (pydantic_core.PydanticSerializationError, UnicodeError):
        try:
            text = json.dumps(
                value, default=lambda each: pydantic_core.to_jsonable_python(each, fallback=_listed)
            )
            # Read back, so that NaN and the infinities become null here too.
            return json.dumps(json.loads(text, parse_constant=lambda _: None), separators=(",", ":")).encode()
        except RecursionError:
            _refuse("deep nesting")


def load_json(data: bytes | bytearray | str) -> Any:
    """Parse JSON. Raises `ValueError`, and nothing else, for all that is not JSON."""
    try:
        return pydantic_core.from_json(data, allow_inf_nan=False)
    except (ValueError, TypeError):
        try:
            value = json.loads(data, parse_constant=_refuse)
        except RecursionError:
            _refuse("deep nesting")
        _check_depth(value, 200)
        return value


class LongNumber(float):
    """A JSON number with more digits than a float holds. `text` has them all."""

    text: str


def load_exactly(text: str, *, lenient: bool = False) -> Any:
    """As `load_json`, with a `LongNumber` where digits would be lost.

    If `lenient`, a string may hold a raw line break, but no key may come twice, since that has no one meaning.
    """
    if not (lenient or _MANY_DIGITS.search(text)):
        return load_json(text)
    try:
        pairs = _once_each if lenient else dict
        value = json.loads(
            text, strict=not lenient, parse_float=_number, parse_constant=_refuse, object_pairs_hook=pairs
        )
    except RecursionError:
        _refuse("deep nesting")
    _check_depth(value, 200)
    return value


def dump_exactly(value: Any) -> str:
    """As `dump_json`, but as text, and with all the digits of each `LongNumber`."""
    if isinstance(value, dict):
        return "{" + ",".join([f"{dump_exactly(str(k))}:{dump_exactly(v)}" for k, v in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dump_exactly, value)) + "]"
    return value.text if isinstance(value, LongNumber) else dump_json(value).decode()


def copy_json(value: Any) -> Any:
    """Return a deep copy of JSON data."""
    if isinstance(value, dict):
        return {key: copy_json(item) for key, item in value.items()}
    return [copy_json(item) for item in value] if isinstance(value, list) else value


def utf8_size(text: str) -> int:
    """The bytes that `text` takes in UTF-8."""
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _listed(value: Any) -> Any:
    """NumPy's arrays and numbers, and those of libraries like it, give their plain form by `tolist`."""
    if not callable(getattr(type(value), "tolist", None)):
        raise ValueError(f"{type(value).__name__} has no JSON form")
    return value.tolist()


def _number(text: str) -> float:
    if len(text) < 17 or repr(float(text)) == text:
        return float(text)
    number = LongNumber(text)
    number.text = text
    return number


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        _refuse("one key twice")
    return value


def _check_depth(value: Any, left: int) -> None:
    if isinstance(value, (dict, list)):
        if not left:
            _refuse("deep nesting")
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, left - 1)


def _refuse(what: str) -> NoReturn:
    raise ValueError(f"JSON does not allow {what}")
