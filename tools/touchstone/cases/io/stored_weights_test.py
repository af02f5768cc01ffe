from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone.cases.errors import InputError
from touchstone.cases.io import model_files, stored_weights

VALUES = np.random.default_rng(0).integers(0, 7, (401, 399))


def model_with(*tensors):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 21]> g (float x) => (float y) <float c = {2}>'
        "{ y = Mul(x, c) }"
    )
    model.graph.initializer.extend(tensors)
    return model


class OutlineTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.path = Path(self.create_tempdir(), "model.onnx")

    @parameterized.product(
        dtype=(np.float32, ml_dtypes.bfloat16, np.int64, bool, ml_dtypes.int4, np.complex64),
        external=(False, True),
    )
    def test_a_large_tensor_stays_on_disk_until_it_is_read(self, dtype, external):
        model = model_with(onnx.numpy_helper.from_array(VALUES.astype(dtype), "w"))
        onnx.save(model, self.path, save_as_external_data=external, size_threshold=0)
        outline = model_files.outline(self.path)
        self.assertLess(outline.ByteSize(), 1000)
        self.assertEqual(outline.graph.node, model.graph.node)
        small, large = outline.graph.initializer
        self.assertEqual(onnx.numpy_helper.to_array(small), 2)
        np.testing.assert_array_equal(stored_weights.read(large), VALUES.astype(dtype), strict=True)

    def test_floats_in_their_own_field(self):
        onnx.save(model_with(onnx.helper.make_tensor("w", 1, VALUES.shape, VALUES)), self.path)
        large = model_files.outline(self.path).graph.initializer[1]
        np.testing.assert_array_equal(stored_weights.read(large), VALUES)

    def test_other_fields_are_parsed_as_usual(self):
        model = model_with(onnx.helper.make_tensor("w", 7, VALUES.shape, VALUES))
        onnx.save(model, self.path)
        self.assertEqual(model_files.outline(self.path), model)

    @parameterized.parameters(3, 100, 70_000, -9)
    def test_a_file_that_is_cut_off_is_named(self, length):
        whole = model_with(onnx.numpy_helper.from_array(VALUES, "w")).SerializeToString()
        self.path.write_bytes(whole[:length])
        with self.assertRaisesRegex(InputError, "model.onnx: cut off"):
            model_files.outline(self.path)

    def test_an_outline_cannot_be_saved_without_its_weights(self):
        onnx.save(model_with(onnx.numpy_helper.from_array(VALUES, "w")), self.path)
        with self.assertRaisesRegex(InputError, "not loaded"):
            model_files.save(model_files.outline(self.path), self.path.with_name("copy.onnx"))


if __name__ == "__main__":
    absltest.main()
