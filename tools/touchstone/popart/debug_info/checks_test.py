import io
import json
from pathlib import Path
from unittest import mock

import cbor2
import hypothesis
from absl.testing import absltest, parameterized
from hypothesis import strategies

from touchstone.cases import testing
from touchstone.cases.errors import InputError
from touchstone.popart.debug_info import checks, reading
from touchstone.popart.debug_info.checks import Expectation

EXPECTED = Expectation(3, names=["conv"], nodes=["conv"], tensors=["x", "w", "y"])


def sound():
    """As Poplar has them: children before parents, and the strings last."""
    place = {"fileName": 2, "functionName": 2, "lineNumber": 7}
    protos = {"valueInfoProto": {"name": "x"}, "tensorProto": {"name": "w"}}
    contexts = [
        {"id": 9, "layer": "popart", "name": 0, "parentId": 4, "tensorId": "y", "location": place},
        {"id": 4, "layer": "onnx", "category": "op", "name": 1, "attribute": {"alpha": -1.5e-3}},
        {"id": 5, "layer": "onnx", "name": 0, "args": [None, True, 'é\n"'], **protos},
    ]
    return {"contexts": contexts, "stringTable": ["", "conv", "unused"]}


def streamed_cbor(document):
    """Self-described and of indefinite lengths, as a writer that cannot look ahead leaves it."""
    return b"\xd9\xd9\xf7" + cbor2.dumps(document, indefinite_containers=True)


ENCODERS = {
    "json": lambda document: json.dumps(document, ensure_ascii=False).encode(),
    "cbor": cbor2.dumps,
    "streamed_cbor": streamed_cbor,
}


class ChecksTest(parameterized.TestCase):
    def check(self, content, expectation=EXPECTED):
        path = Path(self.create_tempdir("folder"), "debug")
        path.write_bytes(content)
        return checks.check(path, expectation)

    @parameterized.named_parameters(ENCODERS.items())
    def test_a_sound_file_passes_in_either_order(self, encode):
        document = sound() | {"more": [[1], {"a": 2}], "version": {"major": 1}}
        for ordered in (document, dict(reversed(document.items()))):
            self.assertEqual(self.check(encode(ordered)), checks.Inspection(3, 3, []))

    @parameterized.parameters(
        ("contexts", None, "a list is missing: contexts"),
        ("contexts", {"item": {}}, "a list is missing: contexts"),
        ("stringTable", None, "a list is missing: stringTable"),
        ("stringTable.2", 5, "a string is not text: stringTable[2]"),
        ("contexts.0", [], "a context is not a map: contexts[0]"),
        ("contexts.0.id", None, "as its id: contexts[0]"),
        ("contexts.0.id", "9", "as its id"),
        ("contexts.0.id", True, "as its id"),
        ("contexts.0.layer", 3, "no text as its layer"),
        ("contexts.0.name", -1, "as its name"),
        ("contexts.0.name", 3, "past the 3 strings: name of contexts[0] is 3"),
        ("contexts.0.location", "here", "a location that is not a map"),
        ("contexts.0.location.fileName", 3, "fileName of contexts[0] is 3"),
        ("contexts.0.location.functionName", 3, "functionName of contexts[0] is 3"),
        ("contexts.0.location.lineNumber", 1.5, "as its lineNumber"),
        ("contexts.0.id", 5, "an id is used again: 5"),
        ("contexts.0.parentId", 6, "a parentId is no context's id: 6"),
        ("contexts.0.parentId", 10, "a parentId is no context's id: 10"),
        ("contexts.0.parentId", [4], "as its parentId"),
        ("contexts.2", None, "there are 2 contexts, and should be at least 3"),
        ("contexts.1.name", 0, "no context has the name: 'conv'"),
        ("contexts.1.layer", "poplar", "no op context traces the node: 'conv'"),
        ("contexts.2.valueInfoProto", None, "no context traces the tensor: 'x'"),
        ("contexts.2.tensorProto.name", ["w"], "no context traces the tensor: 'w'"),
        ("contexts.0.tensorId", "z", "no context traces the tensor: 'y'"),
    )
    def test_each_check_can_fail(self, place, value, problem):
        """Sets the value at `place`, or removes it for None."""
        *outer, last = (int(key) if key.isdigit() else key for key in place.split("."))
        holder = document = sound()
        for key in outer:
            holder = holder[key]
        if value is None:
            del holder[last]
        else:
            holder[last] = value
        for encode in ENCODERS.values():
            self.assertIn(problem, "\n".join(self.check(encode(document)).problems))

    @parameterized.named_parameters(ENCODERS.items())
    def test_a_file_cut_anywhere_is_cut_short(self, encode):
        content = encode(sound())
        for length in range(len(content)):
            (problem,) = self.check(content[:length]).problems
            self.assertIn("cut short", problem)

    def test_a_node_may_be_traced_by_its_op_name(self):
        document = sound()
        document["contexts"][1]["opName"] = "relu"
        self.assertEmpty(self.check(cbor2.dumps(document), Expectation(nodes=["relu"])).problems)

    def test_many_faults_of_a_kind_make_one_line(self):
        document = {"contexts": [{"id": 1, "layer": "", "name": 0}] * 1000, "stringTable": [""]}
        problems = self.check(cbor2.dumps(document), Expectation()).problems
        self.assertEqual(problems, ["an id is used again: 1, 1, 1 and 996 more"])

    @parameterized.parameters(
        (b"[]", "not debug info"),
        (b"\x08\x09onnx", "not debug info"),
        (b'{"contexts": [1 2]}', "not valid JSON"),
        (b'{"contexts": ["\xff"]}', "not valid JSON"),
        (b"{}{}", "not valid JSON"),
        (b'{"contexts": ' + b"[" * 200, "nested more than"),
        (b"\xa0\xa0", "more after its end"),
        (b"\xa1\x61a\x1c", "not valid CBOR"),
        (b"\xa1\x61a" + b"\x81" * 200, "not valid CBOR"),
    )
    def test_anything_else_is_bad_input(self, content, message):
        with self.assertRaisesRegex(InputError, f"debug: .*{message}"):
            self.check(content)

    @parameterized.named_parameters(ENCODERS.items())
    def test_the_limit_is_on_an_entry_and_not_on_the_file(self, encode):
        limit = 100 * io.DEFAULT_BUFFER_SIZE
        self.enter_context(mock.patch.object(reading, "MAX_ENTRY_BYTES", limit))
        document = sound()
        document["stringTable"] += ["a" * (limit // 2)] * 5
        self.assertEmpty(self.check(encode(document)).problems)
        document["stringTable"].append("a" * 2 * limit)
        with self.assertRaisesRegex(InputError, "an entry of more than"):
            self.check(encode(document))

    @hypothesis.settings(testing.SEEDED, max_examples=200)
    @hypothesis.given(
        strategies.sampled_from([encode(sound()) for encode in ENCODERS.values()]),
        strategies.integers(0, 300),
        strategies.binary(min_size=1, max_size=3),
    )
    def test_damage_gives_findings_or_an_input_error(self, content, at, damage):
        try:
            findings = self.check(content[:at] + damage + content[at + 1 :])
        except InputError as error:
            self.assertIn("debug: ", str(error))
        else:
            self.assertTrue(findings.problems or findings.contexts == 3)


if __name__ == "__main__":
    absltest.main()
