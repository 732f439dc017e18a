"""A report in each format. A format is a module here with `render(report) -> str`."""

from importlib import import_module

from workbench.findings import Report

FORMATS = ("text", "json", "junit", "github", "html")


def render(report: Report, format: str) -> str:
    text: str = import_module(f"{__name__}.{format}").render(report)
    return text
