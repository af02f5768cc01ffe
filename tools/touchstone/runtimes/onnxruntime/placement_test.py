"""No provider on a plain machine takes part of a model, so a double stands for the session."""

from types import SimpleNamespace
from unittest import mock

from absl.testing import absltest

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.onnxruntime import placement


def session(**operators):
    parts = [
        SimpleNamespace(ep_name=name, get_nodes=lambda op=op: [SimpleNamespace(op_type=op)])
        for name, given in operators.items()
        for op in given
    ]
    return SimpleNamespace(get_provider_graph_assignment_info=lambda: parts)


class PlacementTest(absltest.TestCase):
    def test_a_part_is_counted(self):
        split = session(Gpu=["Conv", "Relu"], CPUExecutionProvider=["TopK"])
        self.assertEqual(
            placement.share(split, ["Gpu"]),
            "Gpu ran 2 of 3 nodes; CPUExecutionProvider ran 1 (TopK)",
        )

    def test_the_whole_needs_no_note(self):
        self.assertIsNone(placement.share(session(Gpu=["Conv"]), ["Gpu", placement.CPU]))

    def test_no_other_provider_passes_for_the_first(self):
        with self.assertRaisesRegex(Unsupported, "Npu was given no node"):
            placement.share(session(Gpu=["Conv"]), ["Npu", "Gpu"])

    def test_the_cpu_alone_pays_nothing(self):
        untouched = mock.Mock()
        placement.record(untouched, [placement.CPU])
        self.assertIsNone(placement.share(untouched, [placement.CPU]))
        self.assertEmpty(untouched.mock_calls)


if __name__ == "__main__":
    absltest.main()
