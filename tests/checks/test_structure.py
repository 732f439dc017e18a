from pathlib import Path

import pytest
from support import closed

N = closed(n="integer")
VERSIONS = {f"schemas/A/v{number}.json": N for number in (1, 2, 3)}


def renames(*pairs):
    lines = [f's{index} = rename("{old}", to="{new}")' for index, (old, new) in enumerate(pairs)]
    return {**VERSIONS, "upcasters/a.py": "\n".join(["from workbench import rename", *lines])}


def handling(type):
    code = f'from workbench import Projection\np = Projection("p")\np.on("{type}")(lambda state, event: None)'
    return {"projections/p.py": code}


def one_schema(*lines):
    return {"schemas/A/v1.yaml": "\n".join(["type: object", "properties:", "  n:", *(f"    {it}" for it in lines)])}


SOUND = [("A.v1", "A.v2"), ("A.v2", "A.v3")]
NEEDS = 'from workbench import upcast\ns = upcast("A.v3", to="B.v1", needs=["Nope"])(lambda data, context: data)'
BROKEN = {
    "gap": (renames(SOUND[1]), "missing-step", "v1.json:1", "from A.v1 to A.v2"),
    "fork": (renames(*SOUND, ("A.v1", "A.v3")), "fork", "a.py:4", "a.py:2"),
    "step to itself": (renames(*SOUND, ("A.v3", "A.v3")), "cycle", "a.py:4", "A.v3 -> A.v3"),
    "cycle": (renames(*SOUND, ("A.v3", "A.v1")), "cycle", "a.py", "A.v3 -> A.v1"),
    "no schema": (renames(*SOUND, ("A.v3", "A.v4")), "missing-schema", "a.py:4", "A.v4"),
    "needs": ({**renames(*SOUND), "schemas/B/v1.json": N, "upcasters/b.py": NEEDS}, "unknown-type", "b.py:2", "Nope"),
    "handler of no type": ({"schemas/Paid/v1.json": N, **handling("Payd")}, "unknown-type", "p.py:3", "'Paid'?"),
    "handler of an old type": (
        {**renames(*SOUND, ("A.v3", "B.v1")), "schemas/B/v1.json": N, **handling("A")},
        *("unknown-type", "p.py:3", "no longer current"),
    ),
    "invalid schema": (one_schema("type: integer", "minimum: low"), "invalid-schema", "v1.yaml:5", "minimum"),
    "keyword": (one_schema("type: string", "maxlenght: 3"), "misspelt-keyword", "v1.yaml:5", "`maxLength`?"),
    "mark": (one_schema("x-personnal: true"), "misspelt-keyword", "v1.yaml:4", "`x-personal`?"),
    "draft": (one_schema("$shema: a"), "misspelt-keyword", "v1.yaml:4", "`$schema`?"),
    "format": (one_schema("format: datetime"), "misspelt-keyword", "v1.yaml:4", "'date-time'?"),
    "in a shared file": (
        {**one_schema("$ref: ../shared.yaml"), "schemas/shared.yaml": "type: object\nrequried: [a]"},
        *("misspelt-keyword", "shared.yaml:2", "`required`?"),
    ),
    "dangling": (one_schema("$ref: gone.json"), "dangling-ref", "v1.yaml:4", "gone.json"),
    "remote": (one_schema("$ref: https://schemas.invalid/a.json"), "dangling-ref", "v1.yaml:4", "schemas.invalid"),
    "example": (one_schema("format: date", "examples: [soon]"), "invalid-schema-example", "v1.yaml:5", "format"),
}


@pytest.mark.parametrize(("files", "code", "place", "says"), BROKEN.values(), ids=BROKEN)
def test_each_has_its_file_line_and_fix(folder, files, code, place, says):
    (finding,) = folder.write(files).findings()
    assert finding.code == code
    assert f"{Path(finding.file).name}:{finding.line}".startswith(place)
    assert says in finding.message
    assert finding.fix


def test_no_schemas_is_not_a_pass(folder):
    assert folder.codes() == ["no-schemas"]


def test_other_tools_keywords_and_fields_named_like_keywords_are_no_findings(folder):
    schema = {**closed(requried="string"), "x-owner": "payments", "javaType": "Paid", "default": {"tpye": 1}}
    report = folder.write({"schemas/A/v1.json": schema, "schemas/notes.json": {"tpye": 1}}).check_upcasters()
    assert report.ok
    assert "`javaType`" in report.notes[0]


@pytest.mark.parametrize("line", ["comment: a", "descripton: a", "exmaples: [1]", "uniqeItems: false", "requried: []"])
def test_a_keyword_that_could_change_nothing_is_a_note(folder, line):
    report = folder.write(one_schema(line)).check_upcasters()
    assert report.ok
    assert "Did you mean" in report.notes[0]


def test_schemas_as_owners_keep_them(folder):
    draft4 = {"$schema": "http://json-schema.org/draft-04/schema#", **closed(n={"$ref": "../../../count.yaml"})}
    folder.write(
        {
            "schemas/count.yaml": "type: integer\nminimum: 0",
            "schemas/com.acme/order/Placed/1-0-2": draft4,
            "schemas/com.acme/order/Placed/3.0.0.yaml": "properties: {n: {type: number, minimum: 0}}",
            "schemas/com.acme/order/Placed/v10.json": {"type": "object"},
            "upcasters/a.py": """
                from workbench import rename
                a = rename("com.acme.order.Placed.v1-0-2", to="com.acme.order.Placed.v3")
                b = rename("com.acme/order/Placed.v3.0.0", to="com.acme.order.Placed.v10")
            """,
        }
    )
    report = folder.check_upcasters()
    assert (list(report.findings), report.counts["steps"], report.counts["paths"]) == ([], 2, 1)
