"""A report in each format. A format is a module here with `render(report) -> str`, imported when it is asked for."""

from importlib import import_module

from workbench.results.report import Report

FORMATS = ("text", "json", "junit", "github", "html", "markdown")
WHOLE = ("json", "html", "markdown")  # the others have the tables of details only with --verbose


def render(report: Report, format: str, *, colour: bool = False) -> str:
    """Render a report in one of `FORMATS`. Only text has colours."""
    module = import_module(f"{__name__}.{format}")
    text: str = module.render(report, colour) if format == "text" else module.render(report)
    return text
