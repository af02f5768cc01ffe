"""The checks of a debug-info file. Of each context only four numbers are kept."""

import array
import collections
import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from touchstone.cases.io import files
from touchstone.popart.debug_info import reading

_EXAMPLES_SHOWN = 3
_LARGEST_NUMBER = 2**64 - 1


@dataclasses.dataclass(frozen=True)
class Expectation:
    """What a file must hold.

    Attributes:
        names: Each must be the name of some context.
        nodes: Each must be the `name` or the `opName` of an op context in the `onnx` layer.
        tensors: Each must be in a `valueInfoProto`, a `tensorProto` or a `tensorId`.
    """

    min_contexts: int = 1
    names: Collection[str] = ()
    nodes: Collection[str] = ()
    tensors: Collection[str] = ()


@dataclasses.dataclass(frozen=True)
class Inspection:
    """`problems` has a line for each check that failed."""

    contexts: int
    strings: int
    problems: list[str]

    def describe(self, file_name: str) -> str:
        verdict = "FAIL" if self.problems else "PASS"
        headline = f"{verdict} {file_name}: {self.contexts} contexts, {self.strings} strings"
        return "\n    ".join([headline, *self.problems])


def check(path: Path, expectation: Expectation) -> Inspection:
    """Raises InputError if the file is missing, or is neither JSON nor CBOR."""
    checker = _Checker(expectation)
    with reading.open_file(path) as source, files.blame(path):
        try:
            for key, value in reading.members(source):
                checker.add_member(key, value)
        except reading.CutShort:
            # Any other problem may come only from the missing part, so none is reported.
            problem = (
                f"the file is cut short after {checker.contexts} contexts; PopART completes it "
                "in closePoplarDebugInfo()"
            )
            return Inspection(checker.contexts, checker.strings, [problem])
    return Inspection(checker.contexts, checker.strings, checker.conclude())


class _Checker:
    def __init__(self, expectation: Expectation) -> None:
        self.contexts = self.strings = 0
        self._expectation = expectation
        self._lists: set[str] = set()
        self._ids, self._parents = array.array("Q"), array.array("Q")
        self._names, self._node_names = array.array("Q"), array.array("Q")
        # For each field: the largest index so far, and the position of the context that has it.
        self._last_indexes: dict[str, tuple[int, int]] = {}
        self._places: dict[str, list[int]] = {
            name: [] for name in (*expectation.names, *expectation.nodes)
        }
        self._untraced_nodes = set(expectation.nodes)
        self._untraced_tensors = set(expectation.tensors)
        self._counts: collections.Counter[str] = collections.Counter()
        self._examples: dict[str, list[str]] = {}

    def add_member(self, key: Any, value: Any) -> None:
        if not isinstance(value, Iterator):
            return
        if key not in ("contexts", "stringTable"):
            collections.deque(value, maxlen=0)
            return
        if key in self._lists:
            self._report("a list is there twice", key)
        self._lists.add(key)
        add = self._add_context if key == "contexts" else self._add_string
        for entry in value:
            add(entry)

    def conclude(self) -> list[str]:
        for key in sorted({"contexts", "stringTable"} - self._lists):
            self._report("a list is missing", key)
        for field, (index, position) in self._last_indexes.items():
            if index >= self.strings:
                example = f"{field} of contexts[{position}] is {index}"
                self._report(f"an index is past the {self.strings} strings", example)
        ids, parents = _sorted(self._ids), _sorted(self._parents)
        self._report_all("an id is used again", ids[1:][ids[1:] == ids[:-1]])
        self._report_all("a parentId is no context's id", parents[~_holds(ids, parents)])
        self._check_names("no context has the name", self._expectation.names, self._names)
        self._check_names(
            "no op context traces the node", sorted(self._untraced_nodes), self._node_names
        )
        for name in sorted(self._untraced_tensors):
            self._report("no context traces the tensor", repr(name))
        problems = [self._describe(problem) for problem in self._examples]
        if self.contexts < (fewest := self._expectation.min_contexts):
            problems.append(f"there are {self.contexts} contexts, and should be at least {fewest}")
        return problems

    def _add_string(self, string: Any) -> None:
        if type(string) is not str:
            self._report("a string is not text", f"stringTable[{self.strings}]")
        elif string in self._places:
            self._places[string].append(self.strings)
        self.strings += 1

    def _add_context(self, context: Any) -> None:
        if type(context) is dict:
            self._add_fields(context)
        else:
            self._malformed("is not a map")
        self.contexts += 1

    def _add_fields(self, context: dict[Any, Any]) -> None:
        if self._has_number(context, "id"):
            self._ids.append(context["id"])
        if "parentId" in context and self._has_number(context, "parentId"):
            self._parents.append(context["parentId"])
        if type(context.get("layer")) is not str:
            self._malformed("has no text as its layer")
        if self._has_index(context, "name"):
            self._names.append(context["name"])
            if context.get("layer") == "onnx" and context.get("category") == "op":
                self._node_names.append(context["name"])
                if type(op_name := context.get("opName")) is str:
                    self._untraced_nodes.discard(op_name)
        if type(location := context.get("location")) is dict:
            self._has_index(location, "fileName")
            self._has_index(location, "functionName")
            self._has_number(location, "lineNumber")
        elif "location" in context:
            self._malformed("has a location that is not a map")
        if self._untraced_tensors:
            protos = (context.get(key) for key in ("valueInfoProto", "tensorProto"))
            named = [context.get("tensorId"), *(p.get("name") for p in protos if type(p) is dict)]
            self._untraced_tensors -= {name for name in named if type(name) is str}

    def _has_number(self, fields: dict[Any, Any], key: str) -> bool:
        value = fields.get(key)
        if type(value) is int and 0 <= value <= _LARGEST_NUMBER:
            return True
        self._malformed(f"has no whole number, zero or more, as its {key}")
        return False

    def _has_index(self, fields: dict[Any, Any], key: str) -> bool:
        """The table may come after the contexts, so the range is checked at the end."""
        if not self._has_number(fields, key):
            return False
        if key not in self._last_indexes or fields[key] > self._last_indexes[key][0]:
            self._last_indexes[key] = fields[key], self.contexts
        return True

    def _check_names(self, problem: str, names: Collection[str], used: "array.array[int]") -> None:
        indexes = _sorted(used)
        for name in dict.fromkeys(names):
            if not _holds(indexes, np.array(self._places[name], np.uint64)).any():
                self._report(problem, repr(name))

    def _malformed(self, how: str) -> None:
        self._report(f"a context {how}", f"contexts[{self.contexts}]")

    def _report(self, problem: str, example: str) -> None:
        self._counts[problem] += 1
        if self._counts[problem] <= _EXAMPLES_SHOWN:
            self._examples.setdefault(problem, []).append(example)

    def _report_all(self, problem: str, examples: npt.NDArray[np.uint64]) -> None:
        if examples.size:
            self._counts[problem] = examples.size
            self._examples[problem] = [str(each) for each in examples[:_EXAMPLES_SHOWN]]

    def _describe(self, problem: str) -> str:
        hidden = self._counts[problem] - len(self._examples[problem])
        more = f" and {hidden} more" if hidden else ""
        return f"{problem}: {', '.join(self._examples[problem])}{more}"


def _sorted(numbers: "array.array[int]") -> npt.NDArray[np.uint64]:
    view = np.frombuffer(numbers, np.uint64)
    view.sort()
    return view


def _holds(ordered: npt.NDArray[np.uint64], wanted: npt.NDArray[np.uint64]) -> npt.NDArray[np.bool]:
    """The same as np.isin for a sorted array, without the copies that np.isin makes."""
    if not ordered.size:
        return np.zeros(wanted.shape, np.bool)
    found: npt.NDArray[np.bool] = ordered.take(ordered.searchsorted(wanted), mode="clip") == wanted
    return found
