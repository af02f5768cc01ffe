"""What `compare --html` writes: the report of one conversion."""

from touchstone.conversions.comparison import Comparison
from touchstone.report import document, page
from touchstone.report.findings import Conversion, Inventory


def render(found: Comparison) -> str:
    return page.render(document.build(Inventory(conversions=[Conversion(found, found.converted)])))
