"""Rules of ARCHITECTURE.md that the import layers cannot express."""

import re
from pathlib import Path

import pytest

import workbench

SOURCE = Path(workbench.__file__).parent


@pytest.mark.parametrize(
    ("pattern", "places"),
    [
        # The help has example URLs, and the guard knows the drivers that user code may use.
        (r"(?i)sqlite|postgres|psycopg|mysql(?!_PWD)|mariadb", ("stores/sql/dialects/", "cli/", "guard/")),
        (
            r"\b_?keyring\.decrypt\(|\.decode_snapshot\(|= .*\.decoder\(\)$",
            ("replay/reader.py", "stores/", "privacy/vault.py"),
        ),
        (r"\bShown(Text)?\(", ("privacy/redaction.py",)),
        (r"\badd_made_up\(", ("results/findings.py", "checks/", "commands/check_deploy.py")),
        (r"\bReport(\.of)?\(", ("commands/", "results/report.py", "cli/", "revisions/", "checks/pytest_items.py")),
    ],
)
def test_one_job_stays_in_one_place(pattern, places):
    files = [it for it in SOURCE.rglob("*.py") if re.search(pattern, it.read_text(encoding="utf-8"), re.MULTILINE)]
    names = [it.relative_to(SOURCE).as_posix() for it in files]
    assert names
    assert [name for name in names if not name.startswith(places)] == []
