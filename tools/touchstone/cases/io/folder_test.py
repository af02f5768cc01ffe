import codecs
import dataclasses
import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases import testing
from touchstone.cases.case import Case, Dropout, Format, Tolerance
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.io import folder, publish
from touchstone.cases.verdict import Gap, Verdict
from touchstone.numerics.judge import Allowance

A, B = np.float32([1, 2]), np.float32([3, 4])
SUBTRACT = "g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }"


class FolderTestCase(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.root = Path(self.create_tempdir())
        self.folder = self.root / "case"

    def case(self, graph=SUBTRACT, inputs=None, answer=None, sets=1, **fields):
        answer = answer or Answer({"y": A - B})
        return Case(
            "case",
            {Format.ONNX: testing.save(self.root, graph)},
            (inputs or {"a": A, "b": B},) * sets,
            tuple(answer.expected),
            (answer,) * sets,
            **({"oracle": "test"} | fields),
        )


class OwnFolderTest(FolderTestCase):
    def test_keeps_every_field(self):
        case = self.case(
            sets=11,
            seed=3,
            libraries={"onnx": "1"},
            tolerances=(Tolerance(0.1, 0, "why", "y", "torch"),),
            dropout=Dropout(0.5, (1,)),
            export_failures={Format.PT2: "no"},
            gaps={Format.PT2: Gap((Verdict.UNSUPPORTED,), "no", "theirs")},
            notes=(Note(NoteKind.WEAK_GOLDEN, "flat"),),
            weak_reason="by design",
            operators=("Sub",),
        )
        folder.write(case, self.folder)
        read = folder.read(self.folder)
        self.assertLen(read.answers, 11)
        tensors = {"models": {}, "input_sets": (), "answers": ()}
        self.assertEqual(dataclasses.replace(read, **tensors), dataclasses.replace(case, **tensors))

    def test_keeps_sequences_optionals_and_allowances(self):
        graph = """g (seq(float[2]) s, optional(float[2]) o) => (seq(float[2]) y, bfloat16[2] z) {
            y = Identity(s)
            z = Identity(o)
        }"""
        z = A.astype(ml_dtypes.bfloat16)
        allowances = {"y[1]": Allowance(A / 8), "z": Allowance(None, np.stack([z, -z]))}
        answer = Answer({"y": [A, B], "z": z}, allowances)
        folder.write(self.case(graph, {"s": [A, B], "o": None}, answer), self.folder)
        read = folder.read(self.folder)
        self.assertIsNone(read.input_sets[0]["o"])
        testing.assert_same(read.answers[0].expected["y"][1], B)
        self.assertEqual(list(read.answers[0].allowances), ["y[1]", "z"])
        testing.assert_same(read.answers[0].allowances["y[1]"].error, A / 8)
        testing.assert_same(read.answers[0].allowances["z"].alternatives[1], -z)

    @parameterized.parameters(
        ("test_data_set_1", "1 of its 2 data sets"),
        ("test_data_set_0/output_0.pb", r"output_0\.pb: No such file"),
    )
    def test_a_missing_part_is_never_skipped(self, part, message):
        folder.write(self.case(sets=2), self.folder)
        shutil.move(self.folder / part, self.root / "gone")
        with self.assertRaisesRegex(InputError, message):
            folder.read(self.folder)

    def test_a_later_format_is_refused(self):
        folder.write(self.case(), self.folder)
        manifest = self.folder / "case.json"
        manifest.write_text(
            json.dumps(json.loads(manifest.read_text()) | {"version": folder.VERSION + 1})
        )
        with self.assertRaisesRegex(InputError, "version 4 needs a newer"):
            folder.read(self.folder)

    def test_a_draft_is_no_golden(self):
        folder.write(self.case(oracle=""), self.folder)
        with self.assertRaisesRegex(InputError, "no expected values yet"):
            folder.read(self.folder)

    def test_a_subfolder_that_is_no_case_is_never_skipped(self):
        folder.write(self.case(), self.root / "all/one")
        (self.root / "all/two").mkdir()
        with self.assertRaisesRegex(InputError, "two: not a case folder"):
            folder.find(self.root / "all")


class PublishTest(FolderTestCase):
    def test_replaces_our_files_and_keeps_the_rest(self):
        with publish.staging(self.folder) as staged:
            folder.write(self.case(sets=2), staged)
        (self.folder / "notes.txt").write_text("mine")
        with publish.staging(self.folder) as staged:
            folder.write(self.case(), staged)
        names = sorted(path.name for path in self.folder.iterdir())
        self.assertEqual(names, ["case.json", "model.onnx", "notes.txt", "test_data_set_0"])

    def test_a_full_disk_leaves_earlier_output_whole(self):
        with publish.staging(self.folder) as staged:
            folder.write(self.case(sets=2), staged)
        before = sorted(self.folder.rglob("*"))
        with (
            self.assertRaisesRegex(InputError, "case: out of disk space"),
            publish.staging(self.folder) as staged,
        ):
            folder.write(self.case(), staged)
            Path("/dev/full").write_text("more")
        self.assertEqual(sorted(self.folder.rglob("*")), before)


class ForeignFolderTest(FolderTestCase):
    def setUp(self):
        super().setUp()
        folder.write(self.case(), self.folder)
        (self.folder / "case.json").unlink()
        (self.folder / "model.onnx").rename(self.folder / "zoo.onnx")

    def bounds(self):
        tolerance = folder.read(self.folder).tolerance("y", None)
        return tolerance.rtol, tolerance.atol

    def test_has_onnxs_default_tolerance(self):
        self.assertEqual(self.bounds(), (1e-3, 1e-7))

    def test_stored_names_win_over_order(self):
        first, second = sorted(self.folder.glob("*/input_*.pb"))
        contents = first.read_bytes(), second.read_bytes()
        second.write_bytes(contents[0])
        first.write_bytes(contents[1])
        testing.assert_same(folder.read(self.folder).input_sets[0]["a"], A)

    @parameterized.product(
        (
            {"name": "data.json", "text": '{\n "rtol": 0.5,\n "atol": 2\n}\n'},
            {
                "name": "config.txt",
                "text": "per_sample_tolerance: 2 \n\nrelative_per_sample_tolerance:0.5",
            },
        ),
        mark=(b"", codecs.BOM_UTF8),
        newline=("\n", "\r\n"),
    )
    def test_reads_tolerances_as_editors_save_them(self, name, text, mark, newline):
        (self.folder / name).write_bytes(mark + text.replace("\n", newline).encode())
        self.assertEqual(self.bounds(), (0.5, 2))

    @parameterized.parameters(
        ("data.json", b'{"rtl": 1}', "unknown key 'rtl'"),
        ("data.json", b'{"rtol": NaN}', "finite number"),
        ("data.json", b'{"rtol": 1,}', "line 1"),
        ("data.json", b"[" * 100_000, "recursion"),
        ("data.json", "{}".encode("utf-16"), "save it as UTF-8"),
        ("config.txt", b"per_sample_tolerance: 0,5", "line 1: .*'0,5'"),
        ("config.txt", b"tolerance = 1", "write `key: value`"),
    )
    def test_names_a_mistake_in_a_tolerance(self, name, content, message):
        (self.folder / name).write_bytes(content)
        with self.assertRaisesRegex(InputError, f"{name}: .*{message}"):
            self.bounds()


if __name__ == "__main__":
    absltest.main()
