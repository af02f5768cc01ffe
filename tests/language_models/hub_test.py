"""Names on the hub. A test double for huggingface_hub's download serves them from a folder."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import torch
import transformers
from absl.testing import absltest, parameterized
from huggingface_hub import errors

from touchstone import api
from touchstone.cases import graphs

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


class HubTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.hub, self.asked = Path(self.create_tempdir()), []
        self.enter_context(mock.patch("huggingface_hub.hf_hub_download", self.download))

    def download(self, repository, file, revision):
        self.asked.append((file, revision))
        if not (path := self.hub / repository / file).exists():
            raise errors.LocalEntryNotFoundError(file)
        return str(path)

    def bert(self, **settings):
        torch.manual_seed(0)
        config = transformers.BertConfig(vocab_size=40, initializer_range=0.3, **SIZES)
        transformers.BertModel(config).save_pretrained(folder := self.hub / "org/bert")
        saved = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(saved | settings))
        return folder

    def test_a_model_gets_inputs_and_its_nodes_name_their_modules(self):
        self.bert(attn_implementation="somebody/kernel", auto_map={"AutoModel": "code.Model"})
        (golden,) = api.golden("hf://org/bert@v1", out=self.create_tempdir())
        self.assertEqual({revision for _, revision in self.asked}, {"v1"})
        self.assertEqual(api.check(golden.path)[0].verdict, "pass")
        nodes = onnx.load(golden.path / "model.onnx").graph.node
        self.assertIn("encoder.layer.0.attention.self.query", map(graphs.module_of, nodes))

    def test_a_model_that_loops_over_its_tokens_gets_fixed_sizes(self):
        config = transformers.MambaConfig(vocab_size=40, hidden_size=8, num_hidden_layers=1)
        transformers.MambaModel(config).save_pretrained(self.hub / "org/mamba")
        (result,) = api.check("hf://org/mamba")
        self.assertEqual(result.verdict, "pass")
        self.assertIn("its sizes are fixed", str(result))

    def test_an_onnx_file_comes_with_its_external_data(self):
        model = onnx.parser.parse_model(
            '<ir_version: 9, opset_import: ["": 20]>'
            "g (float[4] x) => (float[4] y) { y = Mul(x, w) }"
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3, 4]), "w"))
        (path := self.hub / "org/m/onnx/m.onnx").parent.mkdir(parents=True)
        onnx.save(model, path, save_as_external_data=True, location="m.data", size_threshold=0)
        name = "hf://org/m/onnx/m.onnx"
        api.assert_correct(name)
        self.assertEqual(api.compare(name, name).outcome, "equivalent")

    def test_pickles_and_a_repositorys_own_code_are_never_fetched(self):
        folder = self.bert()
        (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
        self.assertRaisesRegex(api.InputError, "pickles", api.check, "hf://org/bert")
        index = {"weight_map": {"a": "pytorch_model.bin"}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        self.assertRaisesRegex(api.InputError, "a pickle", api.check, "hf://org/bert")
        self.bert(model_type="mine")
        self.assertRaisesRegex(api.InputError, "own code", api.check, "hf://org/bert")
        self.assertNotIn("pytorch_model.bin", dict(self.asked))

    @parameterized.parameters(
        ("hf://", "write it as"),
        ("hf://org/m/cases.py", "name an .onnx file"),
        ("hf://org/m/../../other.onnx", "outside its folder"),
        ("hf://org/absent", "cannot be reached"),
    )
    def test_a_wrong_name(self, name, message):
        self.assertRaisesRegex(api.InputError, message, api.check, name)


if __name__ == "__main__":
    absltest.main()
