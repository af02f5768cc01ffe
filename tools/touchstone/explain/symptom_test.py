from absl.testing import absltest

from touchstone.cases.verdict import Verdict
from touchstone.explain.symptom import Symptom
from touchstone.verdicts.result import Result


def result(message, verdict=Verdict.ERROR):
    return Result("case", "backend", verdict, message)


class SymptomTest(absltest.TestCase):
    def test_names_and_numbers_do_not_matter(self):
        symptom = Symptom(result("head: 'unit' has shape {2,3}, not rank 4"), {"head"})
        self.assertTrue(symptom.shown_by(result("n0: 't1' has shape {1}, not rank 2")))

    def test_other_words_or_another_verdict_are_another_failure(self):
        symptom = Symptom(result("killed by SIGSEGV", Verdict.CRASH))
        self.assertFalse(symptom.shown_by(result("killed by SIGABRT", Verdict.CRASH)))
        self.assertFalse(symptom.shown_by(result("killed by SIGSEGV")))

    def test_a_log_must_hold_the_message(self):
        symptom = Symptom(result("Fail: bad axis 3"))
        self.assertTrue(symptom.told_in("Traceback:\nengine.Fail: bad axis 3\n"))
        self.assertFalse(symptom.told_in("ModuleNotFoundError: No module named 'engine'"))


if __name__ == "__main__":
    absltest.main()
