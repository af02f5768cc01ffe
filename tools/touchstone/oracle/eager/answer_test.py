import copy
import io

import ml_dtypes
import numpy as np
import torch
from absl.testing import absltest, parameterized
from torch import nn
from torch.nn import functional

from touchstone.cases import torch_tensors
from touchstone.numerics.refusals import RandomModel, Refused
from touchstone.oracle.eager.answer import torch_answer
from touchstone.oracle.testing import accepted, normal, parse

f32 = np.float32


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def answer_for(function, x, export=None):
    (answer,) = torch_answer(Function(function), [{"x": x}], ["y"], export)
    return answer


def native(function, x):
    with torch.no_grad():
        return torch_tensors.to_numpy(function(torch_tensors.from_numpy(x)))


def seeded(make):
    torch.manual_seed(0)
    return make().eval()


def through_views(x):
    y = x.clone()
    y.t()[1:].add_(1e6)
    y[:, 1:] -= 1e6
    return y


def through_a_buffer(x):
    buffer = torch.empty(2, *x.shape)
    torch.add(x, 1e6, out=buffer[1])
    return buffer[1] - torch.full(x.shape, 1e6)


class ValueTest(parameterized.TestCase):
    @parameterized.parameters(
        ((8, 4), (2, 4, 8)), ((2, 4, 4), (4, 8)), ((4, 8), (8, 4)), ((2, 4, 8), (2, 8, 4))
    )
    def test_the_product_of_a_mixture_of_experts(self, shape, other):
        ends = None if len(shape) == len(other) == 3 else torch.tensor([4, 8], dtype=torch.int32)
        x, weights = normal(*shape), torch.randn(other, generator=torch.Generator().manual_seed(0))

        def product(x):
            return functional.grouped_mm(x, weights, offs=ends)

        answer = answer_for(product, x)
        np.testing.assert_allclose(answer.expected["y"], native(product, x), atol=1e-5)

    @parameterized.named_parameters(
        ("plain", lambda x: x + 1e6 - 1e6),
        ("float", lambda x: (x + 1e6).float().to(x.dtype) - 1e6),
        ("widened", lambda x: ((x + 1e6).double() - 1e6).float()),
        ("views", through_views),
        ("buffer", through_a_buffer),
        ("dtype_argument", lambda x: (x + 1e6)[None].sum(0, dtype=torch.float32) - 1e6),
        ("complex", lambda x: (torch.complex(x, x) + 1e6).conj().real - 1e6),
        ("cond", lambda x: torch.ops.higher_order.cond(True, lambda v: v + 1e6 - 1e6, None, (x,))),
    )
    def test_nothing_is_lost_to_float32(self, function):
        x = normal(3, 4)
        np.testing.assert_array_equal(answer_for(function, x).expected["y"], x, strict=True)

    @parameterized.named_parameters(
        ("product", lambda x: torch.addcmul(x, x, x), 6),
        ("topk", lambda x: torch.topk(x, 1).values, 2),
    )
    def test_a_tensor_may_have_no_axis(self, function, expected):
        self.assertEqual(answer_for(function, np.array(2, f32)).expected["y"], expected)

    def test_integers_are_divided_in_float64(self):
        expected = answer_for(lambda x: x / 3 - 1000, np.int64([3001])).expected["y"]
        np.testing.assert_array_equal(expected, f32([1 / 3]), strict=True)

    @parameterized.named_parameters(
        ("half", lambda x: x.half().float()),
        ("bfloat16", lambda x: x.bfloat16()),
        ("copy", lambda x: torch.zeros(3, 4, dtype=torch.half).copy_(x).float()),
        ("from_integer", lambda x: (x.long() + 2**30).float().double()),
        ("finfo", lambda x: x.masked_fill(x > 0, torch.finfo(x.dtype).min)),
        ("scalar_comparison", lambda x: torch.full_like(x, 0.1).tril() > 0.1),
        ("bits", lambda x: x.view(torch.int32)),
        ("data_dependent_shape", lambda x: x[x > 0]),
        ("item", lambda x: x.clamp(max=x.median().item())),
        ("integers_in_place", lambda x: x.argsort().add_(1)),
    )
    def test_exact_operators_agree_with_torch_to_the_bit(self, function):
        x = normal(3, 4)
        answer = answer_for(function, x)
        np.testing.assert_array_equal(answer.expected["y"], native(function, x), strict=True)

    def test_results_are_flattened_without_none(self):
        module = Function(lambda x: {"a": (x, None), "b": [x.argmax(), x.shape[0]]})
        (answer,) = torch_answer(module, [{"x": f32([1, 2])}], ["x", "i", "n"])
        self.assertEqual(
            {name: y.tolist() for name, y in answer.expected.items()}, {"x": [1, 2], "i": 1, "n": 2}
        )
        with self.assertRaisesRegex(Refused, "returns 3 outputs, but 1 are named"):
            torch_answer(module, [{"x": f32([1, 2])}], ["x"])

    def test_a_loaded_program_gives_the_same_answer(self):
        module, x = seeded(lambda: nn.TransformerEncoderLayer(8, 2, 16)), normal(3, 2, 8)
        saved = io.BytesIO()
        torch.export.save(torch.export.export(module, (torch.from_numpy(x),)), saved)
        eager, loaded = (
            torch_answer(m, [{"x": x}], ["y"])[0]
            for m in (module, torch.export.load(saved).module())
        )
        np.testing.assert_array_equal(loaded.expected["y"], eager.expected["y"])
        np.testing.assert_array_equal(loaded.allowances["y"].error, eager.allowances["y"].error)

    def test_sparse_tensors_are_refused(self):
        with self.assertRaisesRegex(Refused, "sparse"):
            answer_for(lambda x: x.to_sparse().to_dense(), normal(2, 2))


class StateTest(parameterized.TestCase):
    def test_the_module_and_its_inputs_are_left_alone(self):
        class Stateful(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm = nn.BatchNorm1d(4)
                self.register_buffer("total", torch.zeros(4))
                self.calls = 0

            def forward(self, x):
                self.calls += 1
                self.total = self.total.add_(1) + 1
                return self.norm(x.mul_(self.calls)) + self.total + self.norm.running_mean

        module, x = Stateful(), normal(8, 4)
        untouched = copy.deepcopy(module)
        first, second = torch_answer(module, [{"x": x}, {"x": x}], ["y"])
        np.testing.assert_array_equal(x, normal(8, 4))
        torch.testing.assert_close(module.state_dict(), untouched.state_dict(), rtol=0, atol=0)
        self.assertEqual(module.calls, 0)
        self.assertTrue(accepted(second, native(untouched, x)).all())
        self.assertLess(second.allowances["y"].error.max(), 1e-4)
        np.testing.assert_array_equal(first.allowances["y"].error, second.allowances["y"].error)

    @parameterized.parameters(
        (functional.dropout,),
        (torch.randn_like,),
        (lambda x: x + torch.rand(1, generator=torch.Generator()),),
        (lambda x: functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5),),
    )
    def test_drawing_numbers_is_random(self, function):
        state = torch.get_rng_state()
        with self.assertRaises(RandomModel):
            answer_for(function, normal(2, 3, 4))
        self.assertTrue(torch.equal(torch.get_rng_state(), state))
        self.assertTrue(torch.backends.mha.get_fastpath_enabled())


class AllowanceTest(parameterized.TestCase):
    @parameterized.product(
        make=[
            lambda: nn.Linear(16, 8),
            lambda: nn.Conv1d(4, 8, 3),
            lambda: nn.LayerNorm(16),
            lambda: nn.RReLU(),
            lambda: nn.Softmax(-1),
            lambda: Function(lambda x: functional.scaled_dot_product_attention(x, x, x)),
        ],
        dtype_and_fault=[(np.float32, 1e-4), (np.float16, 0.03), (ml_dtypes.bfloat16, 0.25)],
    )
    def test_passes_torch_and_fails_a_small_fault(self, make, dtype_and_fault):
        dtype, fault = dtype_and_fault
        module = seeded(make).to(getattr(torch, np.dtype(dtype).name))
        x = normal(2, 4, 16).astype(dtype)
        answer, y = answer_for(module, x), native(module, x)
        self.assertEqual(answer.expected["y"].dtype, dtype)
        self.assertTrue(accepted(answer, y).all())
        self.assertFalse(accepted(answer, y.astype(float) * (1 + fault)).all())

    @parameterized.named_parameters(
        ("bias_added_apart", lambda: nn.Linear(16, 64), lambda m, x: x @ m.weight.T + m.bias),
        ("taps_added_apart", lambda: nn.ConvTranspose1d(16, 8, 3), lambda m, x: m(x)),
        ("statistics", lambda: nn.InstanceNorm1d(16), lambda m, x: m(x)),
    )
    def test_float16_kernels_may_store_a_step_in_float16(self, make, kernel):
        module, x = seeded(make).half(), normal(32, 16, 16).astype(np.float16)
        y = native(lambda x: kernel(module, x), x)
        self.assertTrue(accepted(answer_for(module, x), y).all())

    def test_a_long_sum_may_not_accumulate_in_float16(self):
        x = np.full(1024, 0.1, np.float16)
        answer = answer_for(torch.sum, x)
        self.assertTrue(accepted(answer, native(torch.sum, x)))
        self.assertFalse(accepted(answer, np.add.accumulate(x)[-1]))

    def test_near_ties_have_alternatives(self):
        answer = answer_for(lambda x: (x * 10).floor_().long(), f32([0.7, 0.75]))
        self.assertEqual(answer.expected["y"].tolist(), [6, 7])
        self.assertEqual(accepted(answer, np.int64([7, 8])).tolist(), [True, False])

    def test_noise_stays_in_the_domain_of_a_loss(self):
        def loss(x):
            return functional.binary_cross_entropy((x * 1.1).sigmoid(), (x > 0).float())

        x = f32([40, -40, 1])
        self.assertTrue(accepted(answer_for(loss, x), native(loss, x)))


class ExportTest(parameterized.TestCase):
    X = (normal(64) + 4).astype(np.float16)

    def answer(self, body):
        export = body and parse(f"g (float16[64] x) => (float16[64] y) {{ {body} }}")
        return answer_for(lambda x: x * x, self.X, export)

    @staticmethod
    def shifted(by):
        return f"k = Constant<value_float={by}>() b = CastLike(k, x) p = Mul(x, x) s = Add(p, b)"

    def test_a_right_export_may_round_more_but_not_without_limit(self):
        alone = self.answer(None).allowances["y"].error
        widened = self.answer(f"{self.shifted(9000.0)} y = Sub(s, b)").allowances["y"].error
        np.testing.assert_array_equal(widened, 4 * alone)

    @parameterized.parameters(
        f"{shifted(9000.0)} t = Sub(s, b) y = Add(t, x)", "y = local.Vendor(x)", "y = Not(x)"
    )
    def test_a_wrong_or_refused_export_changes_nothing(self, body):
        alone, beside = self.answer(None), self.answer(body)
        np.testing.assert_array_equal(beside.expected["y"], alone.expected["y"])
        np.testing.assert_array_equal(beside.allowances["y"].error, alone.allowances["y"].error)


class UnspecifiedTest(parameterized.TestCase):
    @parameterized.parameters(np.float32, np.int64)
    def test_ties_of_a_sort_may_come_in_the_order_of_onnx(self, dtype):
        x = (np.arange(200) % 3).astype(dtype)
        stable = np.argsort(-x, kind="stable")
        for function, count in (
            (lambda x: torch.topk(x, 50).indices, 50),
            (lambda x: torch.sort(x, descending=True).indices, 200),
            (lambda x: x.argsort(descending=True), 200),
        ):
            answer = answer_for(function, x)
            self.assertTrue(accepted(answer, native(function, x)).all())
            self.assertTrue(accepted(answer, stable[:count]).all())
            self.assertFalse(accepted(answer, stable[:count] - 1).any())

    def test_a_stable_sort_has_one_order(self):
        answer = answer_for(lambda x: torch.sort(x, stable=True).indices, np.zeros(99, f32))
        self.assertIsNone(answer.allowances["y"].alternatives)

    def test_a_distance_of_zero_may_be_nan(self):
        def distances(x):
            squares = (x * x).sum(1)
            return (squares[:, None] + squares - 2 * x @ x.T).sqrt()

        x = normal(8, 32)
        answer = answer_for(distances, x)
        self.assertTrue(accepted(answer, native(distances, x)).all())
        self.assertEqual(accepted(answer, np.full((8, 8), np.nan)).tolist(), np.eye(8).tolist())

    def test_counting_is_exact(self):
        answer = answer_for(lambda x: x * (torch.arange(8.0) < 5), normal(8))
        self.assertIsNone(answer.allowances["y"].alternatives)

    @parameterized.named_parameters(
        ("glu", functional.glu),
        ("interpolate", lambda x: functional.interpolate(x, scale_factor=2, mode="bicubic")),
        (
            "layer_norm",
            lambda x: functional.layer_norm(x, [16]) + functional.huber_loss(x, x * 0, "none"),
        ),
    )
    def test_a_huge_value_leaves_far_elements_sharp(self, function):
        x = normal(1, 1, 16, 16)
        x[0, 0, 0, 0] = -1e18
        answer = answer_for(function, x)
        self.assertLess(answer.allowances["y"].error[0, 0, 8:].max(), 1e-3)


if __name__ == "__main__":
    absltest.main()
