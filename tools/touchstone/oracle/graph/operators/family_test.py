import gc
import weakref

import numpy as np
from absl.testing import absltest

from touchstone.oracle.graph.operators.family import once_per_weights


def constant(value):
    array = np.full(3, value, float)
    array.flags.writeable = False
    return array


@once_per_weights
def scaled(x, gain=1):
    return x * gain


class OncePerWeightsTest(absltest.TestCase):
    def test_a_result_is_kept_for_the_same_constant_and_arguments(self):
        x = constant(1)
        self.assertIs(scaled(x, 2), scaled(x, 2))
        self.assertEqual((scaled(x, 3)[0], scaled(constant(5), 2)[0]), (3, 10))

    def test_an_array_that_can_change_is_worked_on_each_time(self):
        x = np.ones(3)
        scaled(x)
        x += 1
        self.assertEqual(scaled(x)[0], 2)

    def test_a_result_goes_with_its_constant(self):
        x = constant(1)
        result = weakref.ref(scaled(x))
        self.assertIsNotNone(result())
        del x
        gc.collect()
        self.assertIsNone(result())


if __name__ == "__main__":
    absltest.main()
