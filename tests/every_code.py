"""A pytest plugin. With `--every-code`, the run fails unless each finding code was raised by some test."""

import re

import pytest
import reference

from workbench.results.findings import Fault, Findings

raised = set()


def pytest_addoption(parser):
    parser.addoption("--every-code", action="store_true", help="fail unless the tests raise each finding code")


def note_in(output):
    """Note the codes that another process has printed, as JSON or as text."""
    raised.update(re.findall(r'(?m)(?:"code":"|^|\[)([a-z]+(?:-[a-z]+)+)\b', output))
    return output


@pytest.fixture(scope="session", autouse=True)
def note_codes():
    """Findings from other processes are noted when a test looks at them."""
    make_fault = Fault.__init__
    each_finding = Findings.__iter__

    def noting_fault(fault, code, *more, **named):
        raised.add(code.name)
        make_fault(fault, code, *more, **named)

    def noting_findings(findings):
        raised.update(finding.code for finding in each_finding(findings))
        return each_finding(findings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Fault, "__init__", noting_fault)
        patch.setattr(Findings, "__iter__", noting_findings)
        yield


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    raised.update(getattr(node, "workeroutput", {}).get("raised", ()))


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workeroutput"):
        config.workeroutput["raised"] = sorted(raised)
    elif config.getoption("every_code") and (missing := {code.name for code in reference.codes()} - raised):
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        reporter.write_line(f"\nNo test raises the finding codes {', '.join(sorted(missing))}.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
