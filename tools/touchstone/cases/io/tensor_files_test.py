import base64
import io
import json
import zipfile
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import given

from touchstone.cases import testing
from touchstone.cases.errors import InputError
from touchstone.cases.io import protos, tensor_files
from touchstone.cases.signature import Port

X = Port("x", dtype=np.dtype(np.float32), shape=("n", 3))
Y = Port("y", dtype=np.dtype(np.int64), shape=(2,))
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def npy(tensor):
    """As numpy and Polygraphy save it: text as unicode, and ml_dtypes' types as bare bytes."""
    if tensor.dtype.kind == "O":
        tensor = tensor.astype(str)
    elif not hasattr(np, tensor.dtype.name):
        tensor = tensor.view(f"V{tensor.itemsize}")
    buffer = io.BytesIO()
    np.save(buffer, tensor)
    return buffer.getvalue()


def polygraphy(tensor):
    return {"array": base64.b64encode(npy(tensor)).decode(), "polygraphy_class": "ndarray"}


class TensorFilesTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.create_tempdir())

    def read(self, name, ports=(X,)):
        return tensor_files.read_sets([str(self.folder / name)], ports, "input")

    @parameterized.named_parameters((dtype.name, dtype) for dtype in testing.DTYPES)
    def test_every_dtype_survives_every_format(self, dtype):
        @testing.SEEDED
        @given(testing.tensors(dtype))
        def check(tensor):
            tensor_files.write_npz(self.folder / "t.npz", {"t": tensor})
            contents = {
                "t.pb": protos.serialize("t", tensor, protos.Kind.TENSOR),
                "t.npy": npy(tensor),
                "t.json": json.dumps([{"t": polygraphy(tensor)}]).encode(),
            } | ({} if dtype.kind == "O" else {"t.bin": tensor.tobytes()})
            for name, content in contents.items():
                (self.folder / name).write_bytes(content)
            for name in ("t.npz", *contents):
                (values,) = self.read(name, [Port("t", dtype=dtype, shape=tensor.shape)])
                testing.assert_same(values["t"], tensor)

        check()

    @parameterized.parameters("file", "allow_pickle", "gpu_0/data:0", "x:0", "a..b/%", "é =.npy")
    def test_npz_takes_any_name(self, name):
        tensor_files.write_npz(self.folder / "a.npz", {name: MATRIX})
        self.assertEqual(list(self.read("a.npz", [Port(name)])[0]), [name])
        self.assertEqual(np.load(self.folder / "a.npz").files, [name])

    def test_no_name_leads_out_of_an_unpacked_npz(self):
        names = ["../x", "..%2Fx", "..%252Fx", "a/../../x", "/x", "C:/x", "..\\x", "a\0b", ".."]
        values = {name: MATRIX + number for number, name in enumerate(names)}
        tensor_files.write_npz(self.folder / "a.npz", values)
        for member in zipfile.ZipFile(self.folder / "a.npz").namelist():
            self.assertNotRegex(member, r"[/\\]")
        (back,) = self.read("a.npz", [Port(name) for name in names])
        self.assertEqual([back[name][0, 0] for name in names], list(range(len(names))))

    def test_such_a_name_is_read_as_numpy_writes_it(self):
        np.savez(self.folder / "a.npz", **{"../x": MATRIX})
        testing.assert_same(self.read("a.npz", [Port("../x")])[0]["../x"], MATRIX)

    def expected(self, values, dtype):
        np.save(self.folder / "y.npy", values)
        ports = [Port("y", dtype=np.dtype(dtype))]
        return tensor_files.read_sets([str(self.folder / "y.npy")], ports, "output")[0]["y"]

    @parameterized.parameters(
        ([0.1, np.inf, np.nan], "float32"),
        (0.1, "float16"),
        ([0.1], "bfloat16"),
        ([0.1j], "complex64"),
        ([1, -2], "float32"),
        ([1, -2], "int32"),
        ([1.0, 255.0], "uint8"),
        ([1, 0], "bool"),
    )
    def test_expected_values_take_the_outputs_type(self, values, dtype):
        testing.assert_same(self.expected(values, dtype), np.array(values, dtype))

    @parameterized.parameters(
        ([1e39], "float32", "does not fit"),
        ([0.5], "int64", "does not fit"),
        ([np.nan], "int32", "does not fit"),
        ([-1], "uint64", "does not fit"),
        ([2], "bool", "does not fit"),
        (np.float16([0.1]), "float32", "declares float32"),
        ([1j], "float32", "declares float32"),
    )
    def test_expected_values_are_never_bent_to_fit(self, values, dtype, message):
        with self.assertRaisesRegex(InputError, message):
            self.expected(values, dtype)

    @parameterized.parameters("x", "lst", "outputs")
    def test_polygraphy_inputs_may_be_one_dict(self, name):
        (self.folder / "a.json").write_text(json.dumps({name: polygraphy(MATRIX)}))
        (values,) = self.read("a.json", [Port(name)])
        testing.assert_same(values[name], MATRIX)

    def test_a_polygraphy_folder_has_a_file_per_iteration(self):
        for number in (2, 0, 1):
            text = json.dumps({"x": polygraphy(MATRIX * number)})
            (self.folder / f"{number:010}.json").write_text(text)
        self.assertEqual([each["x"][1, 2] for each in self.read("")], [0, 5, 10])
        (self.folder / "0000000001.json").write_text("[1]")
        with self.assertRaisesRegex(InputError, r"01\.json: not JSON that Polygraphy"):
            self.read("")

    def test_byte_order_and_memory_order_do_not_matter(self):
        np.savez(self.folder / "a.npz", x=np.asfortranarray(MATRIX.astype(">f4")))
        testing.assert_same(self.read("a.npz")[0]["x"], MATRIX)

    def test_unnamed_arrays_go_in_order(self):
        np.savez(self.folder / "a.npz", MATRIX, np.array([1, 2]))
        self.assertEqual(self.read("a.npz", [X, Y])[0]["y"].tolist(), [1, 2])

    def test_files_of_one_tensor_make_one_set(self):
        np.save(self.folder / "a.npy", np.array([1, 2]))
        MATRIX.tofile(self.folder / "b.dat")
        arguments = [f"y={self.folder}/a.npy", f"x={self.folder}/b.dat"]
        (values,) = tensor_files.read_sets(arguments, [X, Y], "input")
        self.assertEqual(list(values), ["x", "y"])
        testing.assert_same(values["x"], MATRIX)

    def test_polygraphy_results_give_a_set_per_iteration(self):
        iterations = [{"outputs": {"x": {"values": polygraphy(MATRIX * n)}}} for n in (1, 2)]
        (self.folder / "a.json").write_text(json.dumps({"lst": [["onnxrt", iterations]]}))
        self.assertEqual([each["x"][1, 2] for each in self.read("a.json")], [5, 10])

    @parameterized.parameters(
        ({"z": MATRIX}, "no input 'z'"),
        ({}, "input 'x' is missing"),
        ({"x": MATRIX.T}, r"is float32\[3, 2\], but the model declares float32\[n, 3\]"),
        ({"x": MATRIX.astype(float)}, r"is float64\[2, 3\]"),
        ({"x": np.array([{}])}, "pickled objects"),
    )
    def test_a_wrong_npz_is_named_with_the_cause(self, arrays, message):
        np.savez(self.folder / "a.npz", **arrays)
        with self.assertRaisesRegex(InputError, rf"a\.npz: .*{message}"):
            self.read("a.npz")

    @parameterized.parameters("a.npz", "a.npy", "a.pb", "a.bin", "a.json")
    def test_a_cut_off_file_is_refused_wherever_it_ends(self, name):
        tensor_files.write_npz(self.folder / "a.npz", {"x": MATRIX})
        whole = {
            "a.npz": (self.folder / "a.npz").read_bytes(),
            "a.npy": npy(MATRIX),
            "a.pb": protos.serialize("x", MATRIX, protos.Kind.TENSOR),
            "a.bin": MATRIX.tobytes(),
            "a.json": json.dumps([{"x": polygraphy(MATRIX)}]).encode(),
        }[name]
        for length in range(len(whole)):
            (self.folder / name).write_bytes(whole[:length])
            with self.assertRaisesRegex(InputError, name):
                self.read(name, [Port("x", dtype=MATRIX.dtype, shape=MATRIX.shape)])

    def test_a_header_that_claims_terabytes_is_refused(self):
        header = io.BytesIO()
        claim = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3)}
        np.lib.format.write_array_header_1_0(header, claim)
        with zipfile.ZipFile(self.folder / "a.npz", "w") as archive:
            archive.writestr("x.npy", header.getvalue())
        with self.assertRaisesRegex(InputError, "cannot hold the shape"):
            self.read("a.npz")


if __name__ == "__main__":
    absltest.main()
