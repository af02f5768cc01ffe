"""The options of a session. No plain machine has CUDA, so a double stands for its session."""

from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime as ort
from absl.testing import absltest, parameterized

from touchstone.cases import testing
from touchstone.runtimes.child import Request
from touchstone.runtimes.errors import Failed
from touchstone.runtimes.onnxruntime import session

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class SessionTest(parameterized.TestCase):
    def outputs(self, **options):
        graph = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
        path = testing.save(Path(self.create_tempdir()), graph)
        return session.run(Request(path, [{"x": np.float32([1, -2])}], ["y"], options))[0]

    @parameterized.parameters(
        ({"provider_options": {"CpuExecutionProvider": {}}}, "names 'CpuExecutionProvider'"),
        ({"disabled_optimizers": ["ConstantFolding", "DivMullFusion"]}, "nearest.*'DivMulFusion'"),
        ({"provider_options": {"use_tf32": "0"}}, "an object for each provider"),
        ({"disabled_optimizers": ["Relu"]}, "no optimiser 'Relu'"),
        ({"disabled_optimizers": "DivMulFusion"}, "is a list"),
    )
    def test_a_name_that_onnxruntime_would_ignore_is_an_error(self, options, message):
        with self.assertRaisesRegex(Failed, message):
            self.outputs(**options)

    def test_every_listed_optimiser_can_be_disabled_at_any_level(self):
        names = self.outputs(list_optimizers=True)["names"].tolist()
        self.assertContainsSubset(["DivMulFusion", "Level1_RuleBasedTransformer"], names)
        outputs = self.outputs(
            disabled_optimizers=names, optimization_level="basic", provider_options={CPU: {}}
        )
        self.assertEqual(outputs["y"].tolist(), [-1, 2])

    def test_an_optimiser_that_the_config_adds_is_known(self):
        config = {"optimization.enable_gelu_approximation": "1"}
        outputs = self.outputs(disabled_optimizers=["GeluApproximation"], session_config=config)
        self.assertEqual(outputs["y"].tolist(), [-1, 2])

    @parameterized.parameters((CUDA, ["preload_dlls"]), (CPU, []))
    def test_optimisers_are_listed_on_the_backends_provider(self, provider, before):
        double = mock.Mock()
        double.InferenceSession.return_value.get_providers.return_value = [provider]
        with mock.patch.multiple(
            ort,
            get_available_providers=lambda: [CUDA, CPU],
            preload_dlls=double.preload_dlls,
            InferenceSession=double.InferenceSession,
        ):
            self.outputs(providers=provider, list_optimizers="applied")
        self.assertEqual([call[0] for call in double.method_calls], [*before, "InferenceSession"])
        self.assertEqual(double.InferenceSession.call_args.args[2], [(provider, {})])


if __name__ == "__main__":
    absltest.main()
