"""Small networks, put through onnxruntime's real quantisers and optimiser."""

import functools
import logging

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from tests.quantisers import networks
from tests.quantisers.networks import bnb4, dynamic, n_bits, optimised, static
from tests.quantisers.testing import on_onnxruntime, on_torch, wrong_outputs
from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.replay import IllegalRounding, expose, replay

logging.disable(logging.WARNING)

# Signed weights keep to 7 bits, since on a CPU without VNNI the products with 8 saturate.
dynamic = functools.partial(dynamic, reduce_range=True)
FORMS = {
    "dynamic": dynamic,
    "dynamic, fused": lambda model: optimised(dynamic(model, per_channel=True)),
    "static": lambda model: static(model, "QOperator"),
    "4 bits": n_bits,
    "4 bits, int8 activations": lambda model: n_bits(model, accuracy_level=4),
    "nf4": lambda model: bnb4(model, 1),
}


def vendors_operators(model):
    return {node.op_type for node in model.graph.node if node.domain == "com.microsoft"}


def passes(model, inputs, run, faulty=None):
    """Whether an engine's run of `faulty` is right for `model`, by the replay if there is one."""
    faulty = faulty or model
    outputs = run(faulty, inputs)
    if expose(model) is None:
        return not wrong_outputs(*onnx_answer(model, [inputs]), outputs)
    exposed = run(expose(faulty), inputs)
    for name, y in outputs.items():  # Or else the replay would not count.
        np.testing.assert_array_equal(y, exposed[name])
    try:
        return not wrong_outputs(replay(model, inputs, exposed), outputs)
    except IllegalRounding:
        return False


def scaled(model, name, factor):
    faulty = onnx.ModelProto.FromString(model.SerializeToString())
    (tensor,) = (each for each in faulty.graph.initializer if each.name == name)
    values = onnx.numpy_helper.to_array(tensor) * np.float32(factor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(values), name))
    return faulty


class FusedFormTest(parameterized.TestCase):
    @parameterized.parameters(
        ("mlp", dynamic, {"DynamicQuantizeMatMul"}),
        ("transformer", dynamic, {"MatMulIntegerToFloat"}),
        ("mlp", lambda m: static(m, "QDQ"), {"QGemm", "QLinearLeakyRelu", "QLinearSigmoid"}),
        ("cnn", lambda m: static(m, "QDQ"), {"QLinearAveragePool", "QLinearConcat"}),
        ("transformer", lambda m: static(m, "QDQ"), {"QLinearAdd", "QLinearSoftmax"}),
        ("transformer", lambda m: n_bits(m, "QDQ"), {"MatMulNBits"}),
    )
    def test_a_model_and_its_fused_form_agree_on_the_oracle(self, name, quantise, operators):
        inputs = networks.inputs(networks.network(name))
        plain = quantise(networks.network(name))
        fused = optimised(plain)
        self.assertEmpty(vendors_operators(plain))
        self.assertContainsSubset(operators, vendors_operators(fused))
        self.assertEmpty(wrong_outputs(*onnx_answer(plain, [inputs]), Evaluator(fused).run(inputs)))

    @parameterized.parameters("dynamic", "static", "4 bits", "nf4")
    def test_a_quantised_model_is_near_its_original_on_the_oracle(self, form):
        model = networks.network("lstm")
        inputs = networks.inputs(model)
        y, near = (Evaluator(each).run(inputs)["y"] for each in (model, FORMS[form](model)))
        self.assertBetween(np.linalg.norm(near - y) / np.linalg.norm(y), 1e-4, 0.15)


class EnginesTest(parameterized.TestCase):
    @parameterized.product(name=list(networks.NETWORKS), form=list(FORMS))
    def test_both_engines_pass(self, name, form):
        model = networks.network(name)
        for run in (on_onnxruntime, on_torch):
            self.assertTrue(passes(FORMS[form](model), networks.inputs(model), run), run)

    @parameterized.parameters(
        ("mlp", "dynamic, fused", "w1_scale", 1.0001),
        ("lstm", "dynamic", "w2_scale", 1.001),
        ("mlp", "static", "w1_scale", 1.001),
        ("transformer", "static", "wg", 1.001),
        ("transformer", "4 bits", "w0_scales", 1.0001),
        # A fault must show whether it is far below the rounding of the activations, or above.
        *(("transformer", "4 bits, int8 activations", "w1_scales", f) for f in (1.0001, 1.01, 1.1)),
    )
    def test_a_fault_in_one_weight_is_caught(self, name, form, weight, factor):
        inputs = networks.inputs(networks.network(name))
        model = FORMS[form](networks.network(name))
        self.assertFalse(passes(model, inputs, on_onnxruntime, scaled(model, weight, factor)))


if __name__ == "__main__":
    absltest.main()
