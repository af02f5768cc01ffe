"""Results as JUnit XML, with an entry per case."""

from pathlib import Path
from xml.etree import ElementTree

from touchstone.verdicts.result import Result
from touchstone.verdicts.terminal import printable


class JUnitSuite:
    def __init__(self, name: str) -> None:
        self._name = printable(name)
        self._suite = ElementTree.Element("testsuite", name=self._name)

    def add(self, result: Result, details: str) -> None:
        """A known gap is entered as skipped, so that no reader counts it as a pass."""
        entry = self._entry(result.case, result.seconds)
        headline = printable(result.gap_complaint or result.message.partition("\n")[0])
        if not result.expected:
            failure = ElementTree.SubElement(
                entry, "failure", type=result.verdict, message=headline
            )
            failure.text = printable(details)
        elif result.is_known_gap and result.gap:
            message = printable(f"known gap ({result.verdict}): {result.gap.reason}")
            ElementTree.SubElement(entry, "skipped", message=message)
        if result.notes:
            notes = printable("\n".join(map(str, result.notes)))
            ElementTree.SubElement(entry, "system-out").text = notes

    def add_failure(self, name: str, message: str) -> None:
        """A failure that is not a case's verdict."""
        ElementTree.SubElement(self._entry(name, 0), "failure", message=printable(message))

    def write(self, path: Path) -> None:
        counts = {"tests": "testcase", "failures": "*/failure", "skipped": "*/skipped"}
        for attribute, entries in counts.items():
            self._suite.set(attribute, str(len(self._suite.findall(entries))))
        root = ElementTree.Element("testsuites")
        root.append(self._suite)
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)

    def _entry(self, name: str, seconds: float) -> ElementTree.Element:
        fields = {"name": printable(name), "classname": self._name, "time": f"{seconds:.3f}"}
        return ElementTree.SubElement(self._suite, "testcase", fields)
