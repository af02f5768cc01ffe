"""Reads a Poplar debug-info file, in JSON or CBOR, an entry at a time."""

import io
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cbor2
import ijson

from touchstone.cases.errors import InputError
from touchstone.cases.io import files

MAX_ENTRY_BYTES = 16 << 20
MAX_DEPTH = 100

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_SELF_DESCRIBED_CBOR = b"\xd9\xd9\xf7"
_CBOR_ARRAY, _CBOR_MAP, _CBOR_BREAK = 4, 5, b"\xff"
_CBOR_COUNT_BYTES = {24: 1, 25: 2, 26: 4, 27: 8}
_CBOR_INDEFINITE = 31

# A top-level key and its value. A list comes as an iterator, to be used up before the next member.
Members = Iterator[tuple[Any, Any]]


class CutShort(Exception):
    """The file ends in the middle of its content."""


class _Source(io.BufferedReader):
    """A file that refuses to give one entry more than its share of memory.

    Attributes:
        allowance: The bytes that may still be read for this entry.
        exhausted: Whether a reader has asked for more than there is.
    """

    allowance = MAX_ENTRY_BYTES
    exhausted = False

    def read(self, size: int | None = -1, /) -> bytes:
        if self.allowance < 0:
            raise InputError(f"it has an entry of more than {MAX_ENTRY_BYTES} bytes")
        content = super().read(size)
        self.allowance -= len(content)
        self.exhausted = bool(size) and not content
        return content


def open_file(path: Path) -> _Source:
    with files.blame(path):
        if path.exists() and not path.is_file():
            raise InputError("not a file")
        return _Source(io.FileIO(path))


def members(source: _Source) -> Members:
    """The members of the top-level map. Raises CutShort, or InputError for what is not a map."""
    for prefix in (_BYTE_ORDER_MARK, _SELF_DESCRIBED_CBOR):
        if source.peek().startswith(prefix):
            source.read(len(prefix))
    start = source.peek().lstrip()
    if _SELF_DESCRIBED_CBOR.startswith(start):
        raise CutShort
    if start.startswith(b"{"):
        return _Json(source).members()
    if start[0] >> 5 == _CBOR_MAP:
        return _Cbor(source).members()
    raise InputError("not debug info, which is a JSON object or a CBOR map")


class _Json:
    def __init__(self, source: _Source) -> None:
        self._source = source
        self._events = self._parse()

    def members(self) -> Members:
        next(self._events)
        for event, key in self._events:
            if event == "map_key":
                self._source.allowance = MAX_ENTRY_BYTES
                event, value = next(self._events)
                yield key, self._items() if event == "start_array" else self._value(event, value, 1)

    def _parse(self) -> Iterator[tuple[str, Any]]:
        try:
            # Given the file itself, ijson would call `readinto` and escape the limit in `read`.
            yield from ijson.basic_parse(types.SimpleNamespace(read=self._source.read))
        except (ijson.JSONError, UnicodeDecodeError, ArithmeticError, ValueError) as error:
            if self._source.exhausted:
                raise CutShort from error
            cause = error.args[0] if isinstance(error, ijson.JSONError) else str(error)
            text = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
            raise InputError(f"not valid JSON: {text.splitlines()[0]}") from error

    def _items(self) -> Iterator[Any]:
        for event, value in self._events:
            if event == "end_array":
                return
            self._source.allowance = MAX_ENTRY_BYTES
            yield self._value(event, value, 2)

    def _value(self, event: str, value: Any, depth: int) -> Any:
        if event != "start_map" and event != "start_array":
            return value
        if depth > MAX_DEPTH:
            raise InputError(f"it is nested more than {MAX_DEPTH} deep")
        events = self._events
        if event == "start_array":
            items = []
            for event, value in events:
                if event == "end_array":
                    break
                items.append(self._value(event, value, depth + 1))
            return items
        fields = {}
        for event, key in events:
            if event == "end_map":
                break
            fields[key] = self._value(*next(events), depth + 1)
        return fields


class _Cbor:
    """cbor2 decodes only whole values, so the outer two levels are read here."""

    def __init__(self, source: _Source) -> None:
        self._source = source

    def members(self) -> Members:
        for _ in self._entries():
            key = self._value()
            is_list = self._peek()[0] >> 5 == _CBOR_ARRAY
            yield key, (self._value() for _ in self._entries()) if is_list else self._value()
        if self._source.peek():
            raise InputError("not valid CBOR: there is more after its end")

    def _entries(self) -> Iterator[None]:
        """Reads the head of a map or an array, and stops at each of its entries."""
        count = self._read(1)[0] & 31
        if count == _CBOR_INDEFINITE:
            while self._peek() != _CBOR_BREAK:
                yield
            self._read(1)
            return
        if count in _CBOR_COUNT_BYTES:
            count = int.from_bytes(self._read(_CBOR_COUNT_BYTES[count]))
        elif count > max(_CBOR_COUNT_BYTES):
            raise InputError("not valid CBOR: a length is of a reserved kind")
        for _ in range(count):
            yield

    def _value(self) -> Any:
        self._source.allowance = MAX_ENTRY_BYTES
        try:
            return cbor2.load(self._source, max_depth=MAX_DEPTH)
        except cbor2.CBORDecodeEOF as error:
            raise CutShort from error
        except cbor2.CBORDecodeError as error:
            raise InputError(f"not valid CBOR: {error.__cause__ or error}") from error

    def _peek(self) -> bytes:
        if not (ahead := self._source.peek()):
            raise CutShort
        return ahead[:1]

    def _read(self, size: int) -> bytes:
        if len(content := self._source.read(size)) < size:
            raise CutShort
        return content
