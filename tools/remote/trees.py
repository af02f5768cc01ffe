"""Lets BuildBox serve the output folders that Bazel uploads.

Bazel stores a folder as one Tree message, as the Remote Execution API allows. BuildBox gives a hit
only if it also has each of that Tree's Directory messages as a blob, so this copies them out.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import empty_pb2, unknown_fields

# Field numbers in remote_execution.proto.
_OUTPUT_DIRECTORIES, _TREE_DIGEST, _HASH = 3, 3, 1
_ROOT, _CHILDREN = 1, 2


def unpack(store: Path, action_result: Path) -> None:
    """Adds to BuildBox's `store` the Directory messages of one of its action results."""
    for output in _fields(action_result.read_bytes(), _OUTPUT_DIRECTORIES):
        (digest,) = _fields(output, _TREE_DIGEST)
        (tree_hash,) = _fields(digest, _HASH)
        for directory in _fields(_blob(store, tree_hash.decode()).read_bytes(), _ROOT, _CHILDREN):
            path = _blob(store, hashlib.sha256(directory).hexdigest())
            if not path.exists():
                partial = store / "partial"
                partial.write_bytes(directory)
                path.parent.mkdir(exist_ok=True)
                partial.replace(path)


def _fields(message: bytes, *numbers: int) -> Iterator[bytes]:
    fields: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    for field in fields:
        if field.field_number in numbers:
            yield field.data


def _blob(store: Path, sha256: str) -> Path:
    return store / "cas/objects" / sha256[:2] / sha256[2:]
