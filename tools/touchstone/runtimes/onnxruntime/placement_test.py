"""No provider on a plain machine takes part of a model, so a double stands for the session."""

from types import SimpleNamespace
from unittest import mock

from absl.testing import absltest

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.onnxruntime import session


def placed(**operators):
    parts = [
        SimpleNamespace(ep_name=name, get_nodes=lambda op=op: [SimpleNamespace(op_type=op)])
        for name, given in operators.items()
        for op in given
    ]
    return SimpleNamespace(get_provider_graph_assignment_info=lambda: parts)


class PlacementTest(absltest.TestCase):
    def test_a_part_is_counted(self):
        split = placed(Gpu=["Conv", "Relu"], CPUExecutionProvider=["TopK"])
        self.assertEqual(
            session.describe_placement(split, ["Gpu"]),
            "Gpu ran 2 of 3 nodes; CPUExecutionProvider ran 1 (TopK)",
        )

    def test_the_whole_needs_no_note(self):
        self.assertIsNone(session.describe_placement(placed(Gpu=["Conv"]), ["Gpu", session.CPU]))

    def test_no_other_provider_passes_for_the_first(self):
        with self.assertRaisesRegex(Unsupported, "Npu was given no node"):
            session.describe_placement(placed(Gpu=["Conv"]), ["Npu", "Gpu"])

    def test_the_cpu_alone_pays_nothing(self):
        untouched = mock.Mock()
        session.record_placement(untouched, [session.CPU])
        self.assertIsNone(session.describe_placement(untouched, [session.CPU]))
        self.assertEmpty(untouched.mock_calls)


if __name__ == "__main__":
    absltest.main()
