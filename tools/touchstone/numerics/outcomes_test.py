import numpy as np
from absl.testing import absltest, parameterized

from touchstone.numerics import outcomes
from touchstone.numerics.noise import LARGE, with_noise


def estimated(true):
    """What a few noisy runs make of the true deviations."""
    noise = np.random.default_rng(0).normal(size=(outcomes.FEW_RUNS, *true.shape)) * true
    return np.sqrt(np.mean(noise**2, axis=0))


def spread(*shape):
    return np.exp(np.random.default_rng(1).normal(0, 2, shape))


class PoolingTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("level", np.ones((1, 200, 300))),
        ("rows_and_columns", spread(200, 1) * spread(300)),
        ("a_sound_that_fades", np.exp(-np.linspace(0, 9, 60000))),
        ("a_cache", np.concatenate([np.zeros((90, 30, 200)), np.ones((90, 1, 200))], axis=1)),
    )
    def test_no_estimate_stays_far_too_low_and_most_stay_sharp(self, true):
        raw = estimated(true)
        steady = outcomes.smoothed_noise(raw)
        self.assertLess((raw[true > 0] / true[true > 0]).min(), 0.15)
        self.assertGreater((steady[true > 0] / true[true > 0]).min(), 0.4)
        self.assertBetween(np.median(steady[true > 0] / true[true > 0]), 0.9, 1)
        self.assertFalse(steady[true == 0].any())

    @parameterized.named_parameters(
        ("few", np.ones(10)),
        ("each_its_own", spread(200, 300)),
        ("after_a_relu", (spread(200, 300) > 1).astype(float)),
    )
    def test_other_outputs_need_every_run(self, true):
        self.assertIsNone(outcomes.smoothed_noise(estimated(true)))

    def test_elements_that_are_only_somewhat_alike_get_more_room(self):
        true = spread(200, 300) ** 0.25
        ratios = outcomes.smoothed_noise(estimated(true)) / true
        self.assertGreater(ratios.min(), 0.25)
        self.assertBetween(np.median(ratios), 1.4, 2)

    def test_a_quiet_element_among_loud_ones_stays_sharp(self):
        true = np.ones((200, 300))
        true[5, 7] = 1e-6
        self.assertLess(outcomes.smoothed_noise(estimated(true))[5, 7], 2e-5)


class DrawsTest(parameterized.TestCase):
    @parameterized.parameters(LARGE - 1, 100_003)
    def test_noise_has_its_size_and_is_new_each_time(self, count):
        rng, values = np.random.default_rng(0), np.arange(count, dtype=float)
        a, b = (with_noise(rng, np.asarray(2.0), values) - values for _ in range(2))
        self.assertAlmostEqual(a.std(), 1, delta=0.02)
        self.assertAlmostEqual(a.mean(), 0, delta=0.03)
        self.assertAlmostEqual(np.corrcoef(a, b)[0, 1], 0, delta=0.03)


if __name__ == "__main__":
    absltest.main()
