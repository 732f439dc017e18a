"""A name in `discards` or `narrows` that is nearly a lost field's is pointed out."""

import builder
import pytest
from support import closed, event, passed

LINES = {"type": "array", "items": closed(sku="string", remark="string")}
HINT = "Check the spelling."
# The step's body, a declaration that is misspelt, and the right one.
STEPS = {
    "a field": ('del d["phone"]', 'discards=["phnoe"]', 'discards=["phone"]'),
    "in a list": (
        '[line.pop("remark") for line in d["lines"]]',
        'discards=["lines.remark"]',
        'discards=["lines[].remark"]',
    ),
    "a part": ('d["phone"] = d["phone"].lower()', 'narrows=["Phone"]', 'narrows=["phone"]'),
    "an order": ('d["lines"].reverse()', 'discards=["order of line"]', 'discards=["order of lines"]'),
}


def make(root, body, declaration):
    files = {
        "schemas/Ordered/v1.json": closed(phone="string", phone2="string", lines=LINES),
        "schemas/Ordered/v2.json": {"type": "object"},
        "upcasters/orders.py": f"""
            from workbench import upcast
            @upcast("Ordered.v1", to="Ordered.v2", {declaration})
            def step(d):
                {body}
                return d
            """,
    }
    lines = [{"sku": "tea", "remark": "loose"}, {"sku": "cup", "remark": "blue"}]
    builder.make(root, files, [event("s", "Ordered.v1", {"phone": "030 CALL", "phone2": "040", "lines": lines})])
    return builder.ProjectFolder(root)


@pytest.mark.parametrize("name", STEPS)
def test_following_the_hint(tmp_path, name):
    body, misspelt, right = STEPS[name]
    project = make(tmp_path, body, misspelt)
    for report in (builder.check_upcasters(project), builder.verify(project, repeat=1)):
        assert report.findings
        assert all(HINT in finding.fix for finding in report.findings)

    project.edit("upcasters/orders.py", misspelt, right)
    passed(builder.verify(project, repeat=1))


def test_the_name_of_another_field_is_not_misspelt(tmp_path):
    project = make(tmp_path, 'del d["phone"], d["phone2"]', 'discards=["phone2"]')
    (finding,) = builder.verify(project, repeat=1).findings
    assert HINT not in finding.fix
