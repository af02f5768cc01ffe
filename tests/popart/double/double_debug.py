"""The test double's debug info: one stream for the process, written as objects are destroyed."""

import itertools
import json
from pathlib import Path

_ids = itertools.count(1)
_stream = None


class _Stream:
    def __init__(self, filename, is_cbor):
        self.file, self.is_cbor = Path(filename).open("wb", buffering=0), is_cbor  # noqa: SIM115
        self.strings, self.separator = {"": 0}, b""
        self.file.write(b"\xd9\xd9\xf7\xbf\x68contexts\x9f" if is_cbor else b'{"contexts":[')

    def index(self, text):
        return self.strings.setdefault(text, len(self.strings))

    def write(self, fields):
        place = {"fileName": self.index("double"), "functionName": self.index("f"), "lineNumber": 1}
        fields = {**fields, "name": self.index(fields["name"]), "location": place}
        encoded = _cbor(fields) if self.is_cbor else self.separator + json.dumps(fields).encode()
        self.file.write(encoded)
        self.separator = b","

    def close(self):
        table = list(self.strings)
        if self.is_cbor:
            self.file.write(b"\xff" + _cbor("stringTable") + _cbor(table) + b"\xff")
        else:
            self.file.write(f'],"stringTable":{json.dumps(table)}}}'.encode())
        self.file.close()


def _cbor(value):
    def head(major, number):
        return bytes([major << 5 | 26]) + number.to_bytes(4, "big")

    if isinstance(value, int):
        return head(0, value)
    if isinstance(value, str):
        return head(3, len(value.encode())) + value.encode()
    if isinstance(value, list):
        return head(4, len(value)) + b"".join(map(_cbor, value))
    return head(5, len(value)) + b"".join(_cbor(k) + _cbor(v) for k, v in value.items())


class Context:
    def __init__(self, layer, category, name="", parent=None, **fields):
        self.id = next(_ids)
        self.fields = {"id": self.id, "layer": layer, "category": category, "name": name, **fields}
        if parent:
            self.fields["parentId"] = parent

    def __del__(self):
        if _stream:
            _stream.write(self.fields)


def initializePoplarDebugInfo(filename, format="json"):
    global _stream
    if type(filename) is not str:
        raise TypeError("incompatible function arguments")
    _stream = _Stream(filename, format == "cbor")


def closePoplarDebugInfo():
    global _stream
    _stream.close()
    _stream = None
