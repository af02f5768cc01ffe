"""Maps, and sequences of them, through each of the product's verbs."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from tests.classical.testing import PETS, parse, stump
from tests.explain.command import ExplainTestCase
from touchstone import api
from touchstone.cases.io import folder, protos
from touchstone.goldens.lock import Fingerprint
from touchstone.runtimes import protocol

X = {"x": np.array([[35, 2], [12, 5]], np.float32)}
WORDS = parse("""g (map(string, float) x) => (float[1, 3] y) {
    y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "a", "c"]>(x) }""")


class MapsTest(ExplainTestCase):
    def setUp(self):
        super().setUp()
        onnx.save(PETS, "pets.onnx")
        onnx.save(WORDS, "words.onnx")
        np.savez("x.npz", **X)

    def right(self):
        api.golden("pets.onnx", X, out="golden")
        return folder.read(Path("golden"))

    def give(self, flag, change=lambda odds: odds):
        """Checks with the right outputs in files, but for `change`."""
        expected = self.right().answers[0].expected
        np.save("label.npy", expected["label"].astype(str))
        Path("odds.json").write_text(json.dumps(change(expected["odds"]), default=float))
        files = (f"{flag}=label=label.npy", f"{flag}=odds=odds.json")
        status, out, err = self.touchstone("check", "pets.onnx", "--inputs=x.npz", *files)
        return status, out + err

    @parameterized.parameters("--actual", "--expected")
    def test_right_values_pass_in_any_order_of_keys(self, flag):
        status, text = self.give(flag, lambda odds: [dict(reversed(m.items())) for m in odds])
        self.assertEqual(status, 0, text)

    @parameterized.parameters(
        (lambda odds: [odds[0], odds[1] | {"cat": odds[1]["cat"] * 1.0001}], 1, "at [1, 'cat']"),
        (lambda odds: [odds[0], {k.title(): v for k, v in odds[1].items()}], 1, "lacks the key"),
        (lambda odds: [odds[0], odds[1] | {"fish": 0}], 1, "got a map of 4"),
        (lambda odds: odds[:1], 1, "got a sequence of 1"),
        (lambda odds: [[*row.values()] for row in odds], 1, "expected a map of 3"),
        (lambda odds: [odds[0], odds[1] | {"cat": "much"}], 2, "do not fit"),
        (lambda odds: [odds[0], odds[1] | {"cat": None}], 2, "do not fit"),
    )
    def test_wrong_values_do_not(self, change, wanted, words):
        status, text = self.give("--actual", change)
        self.assertEqual(status, wanted, text)
        self.assertIn(words, text)

    def test_a_case_folder_with_maps_has_a_version_of_its_own(self):
        self.right()
        self.assertEqual(json.loads(Path("golden/case.json").read_text())["version"], 2)
        self.assertEqual(self.verdict("golden"), "pass")
        stored = Path("golden/test_data_set_0/output_1.pb").read_bytes()
        maps = onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(stored))
        self.assertAlmostEqual(float(sum(maps[0].values())), 1, places=6)
        onnx.save(parse(f"g (float[n, 1] x) => (float[n, 1] y) {{ y = {stump(0)}(x) }}"), "t.onnx")
        api.golden("t.onnx", out="plain")
        self.assertEqual(json.loads(Path("plain/case.json").read_text())["version"], 1)

    def test_a_near_tie_between_two_words_is_kept_in_the_folder(self):
        tied = """g (float[1, 1] x) => (string[1] y) {
            y, z = ai.onnx.ml.LinearClassifier<classlabels_strings = ["no", "yes", "never"],
                coefficients = [0.1, 0.0, 0.0], intercepts = [0.0, 0.3, 0.0]>(x) }"""
        onnx.save(parse(tied), "tied.onnx")
        api.golden("tied.onnx", {"x": [[3]]}, out="tied")
        for word, verdict in {"no": "pass", "yes": "pass", "never": "mismatch"}.items():
            np.save("y.npy", [word])
            self.assertEqual(self.verdict("tied", "--actual=y.npy"), verdict)

    def test_a_lock_sees_keys_and_values(self):
        case = self.right()
        locked, odds = Fingerprint.of(case), case.answers[0].expected["odds"]
        odds[0]["cat"] *= np.float32(1.001)
        self.assertIn("values moved", next(Fingerprint.of(case).moves_from(locked)))
        for row in odds:
            row["dogs"] = row.pop("dog")
        self.assertIn("string", next(Fingerprint.of(case).moves_from(locked)))

    @parameterized.parameters(
        {"entries": entries}
        for entries in ({}, {-3: "é", 9: ""}, {"b": np.int64(2**60 + 1)}, {"": np.float64(0.1)})
    )
    def test_a_map_survives_a_file_and_the_protocol(self, entries):
        Path("m.pb").write_bytes(protos.serialize("m", entries, protos.Kind.MAP))
        sent = json.dumps(protocol.encode_sets([{"m": entries}], Path(), "m"))
        self.assertEqual(repr(protos.read(Path("m.pb"), protos.Kind.MAP)[1]), repr(entries))
        self.assertEqual(repr(protocol.decode_sets(json.loads(sent))[0]["m"]), repr(entries))

    def test_a_map_as_an_input(self):
        Path("x.json").write_text('{"a": 0.5, "b": 2}')
        np.save("y.npy", np.array([[2, 0.5, 0]], np.float32))
        self.assertEqual(self.verdict("words.onnx", "--inputs=x.json", "--actual=y.npy"), "pass")
        Path("x.json").write_text('{"a": 0.5, "c": 2}')
        self.assertEqual(
            self.verdict("words.onnx", "--inputs=x.json", "--actual=y.npy"), "mismatch"
        )
        self.assertEqual(self.verdict("words.onnx"), "pass")
        answer = self.explain("words.onnx", self.planted("scale", "DictVectorizer"), "--anonymize")
        self.assert_has(answer, culprit="kernel", op_type="DictVectorizer", script_fails=True)

    @parameterized.parameters("scale", "copy")
    def test_explain_finds_the_node_behind_a_wrong_map(self, node):
        answer = self.explain("pets.onnx", self.planted("scale", node))
        self.assert_has(answer, culprit="kernel", node=node, script_fails=True, repro_nodes=1)

    def test_explain_when_the_map_itself_is_wrong(self):
        Path("engine.py").write_text(SWAPS_KEYS)
        env = {"PYTHONPATH": ":".join(sys.path)}
        fields = {
            "version": 1,
            "name": "swaps",
            "command": [sys.executable, str(Path("engine.py").absolute())],
        }
        Path("swaps.json").write_text(json.dumps(fields | {"env": env}))
        answer = self.explain("pets.onnx", "--backend=swaps.json")
        self.assert_has(answer, culprit="kernel", node="zip", script_fails=True, repro_nodes=1)
        self.assertEqual(self.verdict("out"), "pass")
        Path("engine.py").write_text(SWAPS_KEYS.replace("reversed(m)", "m"))
        subprocess.run([sys.executable, "out/repro.py"], env=env, check=True)

    def test_a_tree_whose_logistic_is_skipped_is_the_kernels_fault(self):
        tree = stump(0, more='post_transform = "LOGISTIC",')
        onnx.save(parse(f"g (float[n, 1] x) => (float[n, 1] y) {{ y = {tree}(x) }}"), "t.onnx")
        self.assert_has(self.explain("t.onnx"), culprit="kernel", script_fails=True)


SWAPS_KEYS = """
from touchstone.runtimes import child
from touchstone.runtimes.onnxruntime import main

def load():
    engine = main.load()

    def swap(y):
        return [dict(zip(reversed(m), m.values())) for m in y] if isinstance(y, list) else y

    def run(request):
        return [{name: swap(y) for name, y in each.items()} for each in engine.run(request)]

    return child.Engine(run, engine.versions)

child.serve(load)
"""

if __name__ == "__main__":
    absltest.main()
