"""The HTML report format. Its templates are in page/."""

from statistics import median
from typing import Any

import jinja2
from markupsafe import Markup

from workbench.reports import examples, graph, timeline, values
from workbench.results.findings import counted
from workbench.results.report import Report


def render(report: Report) -> str:
    """Render a report as one page that needs no other file, no network and no script."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench.reports", "page"),
        autoescape=True,
        finalize=_without_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": values.shown, "literal": values.literal, "amount": values.amount, "median": median}
    chain = report.details.get("chain")
    page = environment.get_template("report.html").render(
        report=report,
        graph=graph.lay_out(chain) if chain and chain["kinds"] else None,
        timeline=timeline.lay_out(report.details.get("timeline") or [], chain),
        examples=examples,
        values=values,
        counted=counted,
    )
    # In ASCII, with references for the rest, the page is right whatever encoding standard output has.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _without_controls(value: Any) -> Any:
    """Escape what HTML escaping leaves, such as NUL or a character that reverses the text after it."""
    return values.visible_lines(value) if isinstance(value, str) and not isinstance(value, Markup) else value
