from absl.testing import absltest

from touchstone.cases import traits
from touchstone.numerics.operation import QUANTISERS
from touchstone.oracle.graph.operators import table

RECORDS = [record for family in table.FAMILIES for record in family]


class TraitsTest(absltest.TestCase):
    def test_each_is_of_an_operator_that_the_oracle_has(self):
        self.assertContainsSubset(traits.TABLE, {record.name for record in RECORDS})

    def test_whatever_rounds_as_a_quantiser_is_known_to_quantise(self):
        for record in RECORDS:
            if record.rounding in QUANTISERS or record.name.startswith("QLinear"):
                self.assertTrue(record.traits.quantises, record.name)


if __name__ == "__main__":
    absltest.main()
