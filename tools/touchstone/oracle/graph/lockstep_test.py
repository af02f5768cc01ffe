import os
import weakref
from unittest import mock

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone.cases import progress
from touchstone.numerics import runs
from touchstone.numerics.refusals import Refused, require
from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.graph import lockstep
from touchstone.oracle.graph.evaluator import Evaluator, Follower

WIDTH = 128
X = {"x": np.random.default_rng(0).normal(size=(64, WIDTH)).astype(np.float32)}


def layers(count, *, scaled=False):
    """With `scaled`, every weight is first multiplied, as a quantiser's are, ahead of all else."""
    rng, nodes, first, weights, x = np.random.default_rng(1), [], [], [], "x"
    for i in range(count):
        weight = rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
        weights.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
        first += [f"v{i} = Mul(w{i}, c)"] * scaled
        nodes += [
            f"m{i} = MatMul({x}, {'v' if scaled else 'w'}{i})",
            f"{(x := f't{i}')} = Tanh(m{i})",
        ]
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 20]>
        g (float[64,{WIDTH}] x) => (float[64,{WIDTH}] {x}) <float c = {{1.1}}>
        {{ {" ".join(first + nodes)} }}"""
    )
    model.graph.initializer.extend(weights)
    return model


def unchanged(step):
    return step.outputs


class LockstepTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.multiple(lockstep, _STRETCH=1, _KEPT=0))
        self.enter_context(mock.patch.object(runs, "HEAVY", 1000))

    @parameterized.parameters(False, True)
    def test_each_weight_is_read_once_and_soon_dropped(self, scaled):
        read, most_alive, constant = [], [], lockstep.read_initializer

        def watched(name, stored):
            weight = constant(name, stored)
            read.append(weakref.ref(weight.value))
            most_alive.append(sum(each() is not None for each in read))
            return weight

        with mock.patch.object(lockstep, "read_initializer", watched):
            onnx_answer(layers(12, scaled=scaled), [X])
        self.assertLen(read, 12)
        self.assertLessEqual(max(most_alive), 2)

    def test_neither_cores_nor_stretches_change_a_byte(self):
        def answer(cores, stretch):
            with (
                mock.patch.object(os, "sched_getaffinity", lambda _: range(cores)),
                mock.patch.object(lockstep, "_STRETCH", stretch),
            ):
                (found,) = onnx_answer(layers(6, scaled=True), [X])
            return found.expected["t5"].tobytes(), found.allowances["t5"].error.tobytes()

        self.assertLen({answer(1, 1), answer(4, 1), answer(2, 50_000), answer(2, 10**9)}, 1)

    def test_a_follower_gives_what_it_would_alone(self):
        def doubling(step):
            return [2 * step.outputs[0]] if step.node.output[0] == "m2" else step.outputs

        evaluator = Evaluator(layers(4))
        followers = [Follower(doubling), Follower(doubling, (4,)), Follower(doubling, (5,))]
        leader, (whole, from_there, too_late) = evaluator.run_together(X, None, followers)
        alone = evaluator.run_wide(X, doubling)["t3"]
        np.testing.assert_array_equal(whole()["t3"], alone)
        np.testing.assert_array_equal(from_there()["t3"], alone)
        np.testing.assert_array_equal(too_late()["t3"], leader.wide()["t3"])
        self.assertGreater(np.abs(alone - leader.wide()["t3"]).max(), 0.1)

    @parameterized.parameters((0, 1e-9, True), (1, 1, False), (2, -0.5, False))
    def test_only_a_follower_with_the_very_same_values_shares_the_rest(self, at, change, shares):
        """The last two change one element that no sample holds: by 1, and from 0 to -0."""
        model = onnx.parser.parse_model(
            """<ir_version: 9, opset_import: ["": 20]> g (float[1000] x) => (float[1000] y)
            { a = Neg(x)  b = Ceil(a)  y = Reciprocal(b) }"""
        )
        x = -np.float32([0.5, 0.5, 0, *[3.5] * 997])

        def nudging(step):
            if step.node.output[0] != "a":
                return step.outputs
            return [np.where(np.arange(1000) == at, step.outputs[0] + change, step.outputs[0])]

        leader, (follower,) = Evaluator(model).run_together({"x": x}, None, [Follower(nudging)])
        self.assertEqual(follower()["y"] is leader.wide()["y"], shares)
        np.testing.assert_array_equal(
            follower()["y"], Evaluator(model).run_wide({"x": x}, nudging)["y"]
        )

    def test_what_stops_a_follower_stops_no_other(self):
        def stopping(step):
            require(step.node.output[0] != "m1", "enough")
            return step.outputs

        evaluator = Evaluator(layers(3))
        _, (stopped, other) = evaluator.run_together(
            X, None, [*map(Follower, (stopping, unchanged))]
        )
        self.assertEqual(other()["t2"].shape, (64, WIDTH))
        with self.assertRaisesRegex(Refused, "enough"):
            stopped()
        with self.assertRaisesRegex(Refused, "enough"):
            evaluator.run_together(X, stopping, [Follower(unchanged)])

    def test_a_weight_can_be_fed(self):
        model = layers(1)
        model.graph.input.append(onnx.helper.make_tensor_value_info("w0", 1, (WIDTH, WIDTH)))
        evaluator = Evaluator(model)
        self.assertTrue(evaluator.run(X)["t0"].all())
        self.assertFalse(evaluator.run(X | {"w0": np.zeros((WIDTH, WIDTH), "f")})["t0"].any())

    def test_progress_rises_to_the_end(self):
        shares = []
        with progress.metered() as meter:
            followers = [Follower(unchanged)]
            Evaluator(layers(4)).run_together(
                X, None, followers, lambda: shares.append(meter.share)
            )
        self.assertEqual(shares, [index / 8 for index in range(9)])


if __name__ == "__main__":
    absltest.main()
