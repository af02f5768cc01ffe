import copy
import dataclasses
import re
import types
from unittest import mock

import torch
from absl.testing import absltest, parameterized
from torch import nn
from torch.nn import functional

from touchstone import api
from touchstone.kernels import slices
from touchstone.kernels.testing import as_if_contiguous, example, fused, rms_norm

TYPES = (torch.float32, torch.float16, torch.bfloat16)


class KernelTestCase(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def assert_fails(self, pattern, reference, inputs, kernel, verdict="mismatch", **keywords):
        (result,) = api.check(reference, inputs, kernel=kernel, **keywords)
        self.assertEqual(result.verdict, verdict, result)
        self.assertRegex(result.message, pattern)
        return result


def in_turn(terms):
    total = torch.zeros_like(terms[0], dtype=torch.bfloat16)
    for row in terms:
        total += row.bfloat16()
    return total


class ResultsTest(KernelTestCase):
    @parameterized.parameters(*TYPES)
    def test_an_honest_kernel_passes(self, dtype):
        api.assert_correct(rms_norm, example(dtype), kernel=fused())

    @parameterized.parameters((torch.float32, 1.0001), (torch.bfloat16, 1.02))
    def test_a_gain_in_one_gradient(self, dtype, gain):
        result = self.assert_fails(
            "^the gradient of x: ", rms_norm, example(dtype), fused(of_x=lambda g: g * gain)
        )
        self.assertLen(result.differences, 1)

    def test_the_upstream_gradient_is_not_ones(self):
        self.assert_fails("gradient", rms_norm, example(), fused(upstream=torch.ones_like))

    def test_gradients_are_judged_if_an_input_requires_one_or_on_request(self):
        wrong, plain = fused(of_x=torch.neg), example(gradients=False)
        api.assert_correct(rms_norm, plain, kernel=wrong, vary=())
        api.assert_correct(rms_norm, example(), kernel=wrong, gradients=False, vary=())
        self.assert_fails("gradient of x", rms_norm, plain, wrong, gradients=True)

    def test_a_missing_backward_pass(self):
        self.assert_fails("no backward pass", rms_norm, example(), lambda *x: rms_norm(*x).detach())

    def test_outputs_in_any_nesting(self):
        @dataclasses.dataclass
        class Pair:
            low: torch.Tensor
            high: torch.Tensor

        def make(gain):
            return lambda x, by: {"a": [Pair(x.sin(), x.exp() * gain * by["b"])], "n": 3, "c": None}

        inputs = {"x": torch.randn(8), "by": {"b": torch.randn(8)}}
        api.assert_correct(make(1), inputs, kernel=make(1))
        self.assert_fails(re.escape("output['a'][0].high: "), make(1), inputs, make(1.01))

    def test_a_cast_to_float8_saturates_as_torchs_does(self):
        def quantise(x):
            return (x * 3).to(torch.float8_e4m3fn)

        api.assert_correct(quantise, torch.randn(8, 32).numpy(), kernel=quantise)

    def test_a_list_of_arguments(self):
        self.assert_fails("differ", rms_norm, list(example()), torch.mul)

    @parameterized.parameters(
        torch.float64, torch.complex64, torch.float8_e4m3fn, torch.uint8, torch.int64, torch.bool
    )
    def test_other_types(self, dtype):
        def reference(x):
            return x.flip(0).to(torch.complex64 if x.is_complex() else torch.float32) * 3

        def wrong(x):
            return reference(as_if_contiguous(x))

        x = (torch.rand(4, 8) * 4).floor().to(dtype)
        api.assert_correct(reference, x, kernel=reference)
        self.assert_fails("layout", reference, x, wrong)

    def test_a_reference_may_branch_on_its_data(self):
        def clipped(x):
            return x / x.norm() if x.norm() > 50 else x * 2

        self.assert_fails("with x", clipped, torch.randn(8, 8), lambda x: x * 2)

    def test_a_fused_kernel_may_leave_out_a_cast(self):
        def reference(x, y):
            return (x.float() * 1.1).to(x.dtype) - (y.float() * 1.1).to(x.dtype)

        inputs = tuple(torch.randn(2, 64, 64).bfloat16())
        api.assert_correct(
            reference, inputs, kernel=lambda x, y: ((x.float() - y) * 1.1).to(x.dtype)
        )

    @parameterized.parameters(*TYPES)
    def test_torchs_flash_attention_passes(self, dtype):
        def attention(q, k, v):
            scores = (q.float() @ k.float().mT / q.shape[-1] ** 0.5).masked_fill(
                torch.ones(q.shape[-2], k.shape[-2]).triu(1).bool(), -torch.inf
            )
            return (scores.softmax(-1) @ v.float()).to(q.dtype)

        def flash(q, k, v):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

        inputs = tuple(torch.randn(1, 2, 16, 8, dtype=dtype, requires_grad=True) for _ in "qkv")
        api.assert_correct(attention, inputs, kernel=flash, vary="values")


class VariationsTest(KernelTestCase):
    @parameterized.named_parameters(
        ("one_row", r"x.shape\[0\]=1", lambda x, w: rms_norm(x, w).squeeze(0)),
        ("long", r"x.shape\[1\]=4099", lambda x, w: rms_norm(x, w) * (x.shape[1] <= 1024)),
        ("strides", "x.layout=transposed", lambda x, w: rms_norm(as_if_contiguous(x), w)),
        ("offset", "layout=offset", lambda x, w: rms_norm(x, w.as_strided(w.shape, w.stride(), 0))),
        ("ones", "weight.values=signed", lambda x, w: rms_norm(x, w.square())),
        (
            "epsilon",
            "x.values=small",
            lambda x, w: x * x.square().mean(-1, True).add(1e-7).rsqrt() * w,
        ),
        ("large", "x.values=large", lambda x, w: rms_norm(x.clamp(-50, 50), w)),
    )
    def test_a_fault_that_the_example_hides(self, variation, kernel):
        inputs = example(gradients=False)
        if "small" in variation:
            inputs = (inputs[0] * 100, inputs[1])
        api.assert_correct(rms_norm, inputs, kernel=kernel, vary=())
        result = self.assert_fails(variation, rms_norm, inputs, kernel)
        (vary,) = re.findall("repeat: api.check.*vary='(.*)'", result.message)
        self.assertEqual(
            api.check(rms_norm, inputs, kernel=kernel, vary=vary)[0].message, result.message
        )

    def test_the_layout_of_an_upstream_gradient(self):
        self.assert_fails(
            "grad_output.layout", rms_norm, example(), fused(upstream=as_if_contiguous)
        )

    def test_a_narrow_accumulator(self):
        self.assert_fails(
            "gradient of weight", rms_norm, example(torch.bfloat16), fused(of_weight=in_turn)
        )

    def test_a_given_tensor_keeps_its_strides(self):
        x, seen = torch.randn(6, 9)[1:, ::2], set()
        api.check(
            torch.sin,
            x,
            kernel=lambda x: seen.add((x.stride(), x.storage_offset())) or x.sin(),
            vary=(),
        )
        self.assertEqual(seen, {((9, 2), 9)})

    def test_square_matrices_do_not_stay_square(self):
        def kernel(a, b):
            return a @ b * a.shape[0] / b.shape[1]

        self.assert_fails("shape", torch.matmul, (torch.randn(8, 8), torch.randn(8, 8)), kernel)

    def test_indices_stay_in_range_and_reach_its_end(self):
        def loss(x, target):
            return functional.cross_entropy(x, target, reduction="none")

        inputs = torch.randn(8, 50), torch.tensor([49, 3, -100, 20, 7, 0, 33, 41])
        (result,) = api.assert_correct(loss, inputs, kernel=loss)
        self.assertEmpty(result.notes)
        self.assert_fails("4099", loss, inputs, lambda x, target: loss(x, target.clamp(max=255)))

    def test_values_that_give_the_reference_nan_are_left_out(self):
        api.assert_correct(torch.sqrt, torch.rand(16) + 1, kernel=lambda x: x.abs().sqrt())

    def test_inputs_of_one_sign_get_both(self):
        self.assert_fails("signed", torch.relu, torch.rand(16), torch.clone)

    def test_blind_spots_ask_for_values(self):
        def reference(x, scale):
            return x.sin() * scale

        self.assert_fails(
            "values", reference, (torch.randn(8), torch.tensor(1.0)), lambda x, _: x.sin()
        )

    def test_a_part_that_no_input_shows_is_a_doubt(self):
        def reference(x):
            return x.sin() + 1e-30 * x.cos()

        with self.assertRaisesRegex(AssertionError, "could be grossly wrong.*cos"):
            api.assert_correct(reference, torch.rand(16) + 1, kernel=torch.sin, vary=())

    def test_a_kernel_may_decline_a_variation_but_not_the_example(self):
        def kernel(x, weight):
            assert x.shape[1] % 16 == 0, "only whole blocks"
            return rms_norm(x, weight) * (len(x) != 2)

        (result,) = api.assert_correct(rms_norm, example(), kernel=kernel, vary="x.shape[1]=3")
        self.assertRegex(str(result), "declined: .*only whole blocks")
        self.assert_fails(r"with x.shape\[0\]=2:", rms_norm, example(), kernel)
        self.assert_fails("whole blocks", rms_norm, example(shape=(8, 9)), kernel, "error")

    @parameterized.parameters("shapes", "y.layout=sliced", "x.layout=bent", "x.shape[0]=0")
    def test_a_wrong_variation_is_refused(self, vary):
        with self.assertRaises(api.InputError):
            api.check(rms_norm, example(), kernel=rms_norm, vary=vary)


class ContractTest(KernelTestCase):
    def test_it_writes_what_the_reference_writes(self):
        def step(p, g):
            p.sub_(0.1 * g)

        def inputs():
            return torch.randn(8, 8), torch.randn(8, 8)

        api.assert_correct(step, inputs(), kernel=lambda p, g: (p.add_(g, alpha=-0.1), None)[1])
        self.assert_fails("p after the call", step, inputs(), lambda p, g: None)
        self.assert_fails(
            "writes to g", step, inputs(), lambda p, g: (p.sub_(g.mul_(0.1)), None)[1]
        )
        self.assert_fails("p.layout", step, inputs(), lambda p, g: step(p.contiguous(), g))

    def test_a_write_that_changes_nothing_in_the_example(self):
        self.assert_fails("signed", torch.Tensor.relu_, torch.rand(8), lambda x: x)

    def test_an_object_that_holds_tensors(self):
        def make(gain):
            def function(cache, x):
                cache.total += gain * x
                return types.SimpleNamespace(y=x.sin())

            return function

        inputs = types.SimpleNamespace(total=torch.zeros(8), name="a"), torch.randn(8)
        api.assert_correct(make(2), inputs, kernel=make(2))
        self.assert_fails("cache.total after the call", make(2), inputs, make(3))
        self.assertFalse(inputs[0].total.any())

    def test_its_output_outlasts_the_next_call(self):
        buffers = {}

        def kernel(x):
            return torch.sin(x, out=buffers.setdefault(x.shape, torch.empty(x.shape)))

        self.assert_fails("call=interleaved", torch.sin, torch.randn(8), kernel)

    def test_it_may_not_raise_when_it_is_called_again(self):
        once = iter([torch.sin])
        self.assert_fails("repeated", torch.sin, torch.randn(8), lambda x: next(once)(x), "error")

    def test_there_must_be_something_to_judge(self):
        with self.assertRaisesRegex(api.InputError, "returns no tensor"):
            api.check(lambda x: None, torch.randn(8), kernel=lambda x: None)

    def test_the_users_tensors_are_left_alone(self):
        x = torch.randn(8, requires_grad=True)
        before = x.detach().clone()
        api.assert_correct(torch.Tensor.sin_, x, kernel=torch.Tensor.sin_)
        self.assertTrue(torch.equal(x, before))
        self.assertIsNone(x.grad)

    def test_it_does_not_write_its_upstream_gradient(self):
        def upstream(g):
            return (g.clone(), g.zero_())[0]

        self.assert_fails("writes to grad_output", rms_norm, example(), fused(upstream=upstream))

    def test_it_aliases_as_the_reference_does(self):
        x = torch.randn(4, 6)
        self.assert_fails("kernel returns output in the memory of", torch.clone, x, lambda x: x)
        self.assert_fails("reference returns output in the memory of", torch.t, x, torch.t_copy)
        api.assert_correct(lambda x: x.t().contiguous(), x, kernel=torch.t_copy)

    def test_it_fills_its_output(self):
        def kernel(x):
            y = torch.empty_like(x)
            y[x > 0] = x[x > 0]
            return y

        self.assert_fails("is nan", torch.relu, torch.randn(256, 256), kernel, vary=())

    def test_it_keeps_nothing_from_an_earlier_call(self):
        cache = {}

        def kernel(x, weight):
            return rms_norm(x, cache.setdefault(id(weight), (weight.clone(), weight))[0])

        self.assert_fails("call=repeated", rms_norm, example(gradients=False), kernel)

    def test_its_backward_pass_is_that_of_its_own_call(self):
        class Exp(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                Exp.latest = x.exp()
                return x.exp()

            @staticmethod
            def backward(ctx, g):
                return g * Exp.latest

        self.assert_fails("call=interleaved", torch.exp, example()[0], Exp.apply)


class Scaled(nn.Module):
    def __init__(self, power):
        super().__init__()
        self.gain, self.power = nn.Parameter(torch.ones(32)), power

    def forward(self, x):
        return functional.rms_norm(x, [32], eps=1e-6) * self.gain**self.power


class ModulesTest(KernelTestCase):
    def test_parameters_are_matched_by_their_values_and_varied(self):
        reference, (x, _) = nn.RMSNorm(32, 1e-6), example()
        api.assert_correct(reference, x, kernel=Scaled(1))
        self.assert_fails("gradient of self.weight", reference, x, Scaled(2))
        self.assert_fails("self.values=signed", reference, x.detach(), Scaled(2))

    def test_a_kernel_keeps_weights_that_differ(self):
        reference = nn.Linear(8, 8)
        kernel = copy.deepcopy(reference)
        kernel.weight.data *= 1.01
        self.assert_fails("self.weight has other values", reference, torch.randn(4, 8), kernel)

    def test_a_function_may_use_the_references_parameters(self):
        layer, x = nn.Linear(8, 4), torch.randn(4, 8, requires_grad=True)
        api.assert_correct(layer, x, kernel=lambda x: x @ layer.weight.T + layer.bias)
        self.assert_fails("self.bias", layer, x, lambda x: x @ layer.weight.T + layer.bias.detach())

    def test_a_cache_may_follow_a_weights_version_and_the_users_graph_survives(self):
        class Cached(nn.Linear):
            version = None

            def forward(self, x):
                if self.version != self.weight._version:
                    self.version, self.packed = self.weight._version, [self.weight.T.clone()]
                return x @ self.packed[0] + self.bias

        reference, kernel, x = nn.Linear(8, 4), Cached(8, 4), torch.randn(4, 8, requires_grad=True)
        kernel.load_state_dict(reference.state_dict())
        loss = reference(x).sum()
        api.assert_correct(reference, x, kernel=kernel, gradients=False)
        loss.backward()

    @torch.inference_mode()
    def test_under_inference_mode(self):
        reference, x = nn.RMSNorm(32, 1e-6), torch.randn(4, 32)
        api.assert_correct(reference, x, kernel=Scaled(1))
        self.assert_fails("self.values=signed", reference, x, Scaled(2))

    def test_train_mode_is_kept_and_the_module_is_left_as_it_was(self):
        reference, x = nn.BatchNorm1d(8), torch.randn(16, 8, requires_grad=True)
        api.assert_correct(reference, x, kernel=nn.BatchNorm1d(8))
        self.assert_fails("self.running_mean after", reference, x, nn.BatchNorm1d(8, momentum=0.2))
        self.assertTrue(reference.training)
        self.assertEqual(
            (reference.num_batches_tracked, reference.running_mean.abs().max()), (0, 0)
        )

    @parameterized.parameters(torch.float32, torch.bfloat16)
    def test_a_gradient_that_cancels_to_zero(self, dtype):
        def make():
            torch.manual_seed(0)
            return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)).to(dtype)

        api.assert_correct(
            make(), torch.randn(16, 8, dtype=dtype), kernel=make(), gradients=True, vary=()
        )

    def test_losses_with_a_target_that_has_no_gradient(self):
        x, loss = torch.randn(4, 4), functional.soft_margin_loss
        api.assert_correct(loss, (x, x.sign()), kernel=loss, gradients=True, vary=())
        labels, loss = torch.tensor([[3, 0, -1, 1]] * 4), functional.multilabel_margin_loss
        api.assert_correct(loss, (x, labels), kernel=loss, gradients=True, vary=())

    def test_a_random_reference_is_refused(self):
        with self.assertRaisesRegex(api.NothingToCompare, "random"):
            api.check(nn.Dropout(), torch.randn(8), kernel=nn.Dropout())


def after_many_shapes(graph, inputs):
    """A compiler that goes wrong only after torch's own limit on recompilations."""
    after_many_shapes.count += 1
    gain = 2 if after_many_shapes.count > 9 else 1
    return lambda *x: [y * gain for y in graph(*x)]


class CompiledTest(KernelTestCase):
    def test_the_compiled_callable_is_the_kernel(self):
        compiled = torch.compile(nn.LayerNorm(32), backend="aot_eager")
        (result,) = api.assert_correct(compiled, example()[0], vary="values")
        self.assertEqual((result.case, result.backend), ("LayerNorm", "torch.compile"))

    def test_a_reference_runs_as_it_was_written(self):
        def doubling(graph, inputs):
            return lambda *x: [y * 2 for y in graph(*x)]

        layer = Scaled(1)
        layer.compile(backend=doubling)
        self.assertEqual(api.check(layer, example()[0])[0].verdict, "mismatch")
        outer = nn.Sequential(layer)
        self.assert_fails("100% too large", outer, example(gradients=False)[0], outer)

    def test_a_reference_may_use_cond(self):
        def reference(x):
            return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

        self.assert_fails("elements differ", reference, torch.rand(4, 4), torch.sin)

    def test_it_never_falls_back_on_the_reference(self):
        after_many_shapes.count = 0
        compiled = torch.compile(rms_norm, backend=after_many_shapes, dynamic=False)
        self.assertEqual(api.check(compiled, example(gradients=False))[0].verdict, "mismatch")


class LargeTest(KernelTestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.object(slices, "LARGE", 10_000))

    @parameterized.parameters(torch.float32, torch.bfloat16)
    def test_rows_are_judged_in_slices_and_their_sums_as_a_whole(self, dtype):
        inputs = example(dtype, (256, 32))
        api.assert_correct(rms_norm, inputs, kernel=fused(), vary=())
        last_row = fused(lambda y: torch.cat([y[:-1], 1.1 * y[-1:]]))
        self.assert_fails(r"^output from \d+ along", rms_norm, inputs, last_row)
        self.assert_fails("^the gradient of weight: ", rms_norm, inputs, fused(of_weight=in_turn))

    def test_rows_that_depend_on_each_other_are_not_cut(self):
        def reference(x):
            return (x - x.mean()).sin() * (1 + torch.arange(len(x))[:, None] // 100)

        api.assert_correct(reference, torch.randn(256, 32), kernel=reference, vary=())


if __name__ == "__main__":
    absltest.main()
