from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone.cases import testing
from touchstone.cases.errors import InputError
from touchstone.cases.io import model_files

WEIGHTS = np.arange(4, dtype=np.float32)


class ModelFilesTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.root = Path(self.create_tempdir())
        self.path = self.root / "modèle 1" / "m.onnx"
        self.path.parent.mkdir()

    def save(self, location):
        model = testing.model("g (float[4] x) => (float[4] y) { y = Add(x, w) }")
        weights = onnx.TensorProto(name="w", dims=[4], data_type=1, data_location="EXTERNAL")
        for key, value in {"location": location, "length": "16"}.items():
            weights.external_data.add(key=key, value=value)
        model.graph.initializer.append(weights)
        self.path.write_bytes(model.SerializeToString())

    def weights(self, path):
        return onnx.numpy_helper.to_array(model_files.load(path).graph.initializer[0]).tolist()

    def test_a_copy_has_the_same_bytes_and_its_external_data(self):
        self.save("data/w.bin")
        (self.path.parent / "data").mkdir()
        WEIGHTS.tofile(self.path.parent / "data/w.bin")
        model_files.copy(self.path, self.root / "copy.onnx")
        self.assertEqual((self.root / "copy.onnx").read_bytes(), self.path.read_bytes())
        self.assertEqual(self.weights(self.root / "copy.onnx"), WEIGHTS.tolist())

    def test_a_folder_of_links_to_one_place_loads(self):
        self.save("w.bin")
        WEIGHTS.tofile(self.path.parent / "w.bin")
        (self.root / "sandbox").mkdir()
        for name in ("m.onnx", "w.bin"):
            (self.root / "sandbox" / name).symlink_to(self.path.parent / name)
        self.assertEqual(self.weights(self.root / "sandbox/m.onnx"), WEIGHTS.tolist())

    @parameterized.parameters("../outside.bin", "{root}/outside.bin", "link.bin")
    def test_external_data_is_never_followed_out_of_the_folder(self, location):
        WEIGHTS.tofile(self.root / "outside.bin")
        (self.path.parent / "link.bin").symlink_to(self.root / "outside.bin")
        self.save(location.format(root=self.root))
        with self.assertRaisesRegex(InputError, "outside the model's folder"):
            model_files.load(self.path)

    def test_missing_or_short_external_data_is_named(self):
        self.save("w.bin")
        with self.assertRaisesRegex(InputError, r"m\.onnx: .*'w\.bin'.* missing"):
            model_files.load_graph(self.path)
        WEIGHTS[:2].tofile(self.path.parent / "w.bin")
        with self.assertRaisesRegex(InputError, "the file has 8"):
            model_files.load_graph(self.path)

    def test_a_model_cut_off_anywhere_is_refused(self):
        whole = testing.model("g (float[4] x) => (float[4] y) { y = Neg(x) }").SerializeToString()
        for length in range(len(whole)):
            self.path.write_bytes(whole[:length])
            with self.assertRaisesRegex(InputError, "empty|cut off"):
                model_files.load(self.path)

    def test_a_git_lfs_pointer_is_named(self):
        self.path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
        with self.assertRaisesRegex(InputError, "git lfs pull"):
            model_files.load(self.path)

    def test_the_full_check_finds_a_wrong_shape(self):
        good = testing.save(self.root, "g (float[4] x) => (float[4] y) { y = Neg(x) }")
        self.assertIsNone(model_files.full_check(good))
        bad = testing.save(self.root, "g (float[4] x) => (float[5] y) { y = Neg(x) }")
        self.assertIn("full check", model_files.full_check(bad))


if __name__ == "__main__":
    absltest.main()
