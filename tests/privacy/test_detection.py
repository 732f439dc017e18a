import builder
import pytest
from samples import PERSONAL
from support import closed, codes, event

from workbench import reports
from workbench.privacy.detect import content_of, name_looks_personal


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("write to a.b@example.com today", "e-mail address"),
        ("DE89370400440532013000", "IBAN"),
        ("to GB82 WEST 1234 5698 7654 32 ASAP", "IBAN"),
        ("card 4111 1111 1111 1111, thanks", "card number"),
        *(
            (it, "phone number")
            for it in ("call +1 202 555 0100.", "(202) 555-0100", "+4915112345678", "020 7946 0958")
        ),
        *((it, None) for it in ("4111111111111112", "DE89370400440532013001", "2024-01-01T12:00:00+01:00", "@ann")),
        *((it, None) for it in ("3f2b8c1e-7a4d-4e6f-9b05-c8d1e2f3a4b5", "1700000000", "12345678.90", "01-02-2024")),
    ],
)
def test_content(text, found):
    assert list(content_of(text)) == ([found] if found else [])


def test_names():
    personal = ["name", "firstName", "customer.name", "billing_address", "dateOfBirth", "client_ip", "e-mail", "tax_id"]
    ordinary = ["product.name", "file_name", "address_id", "capacity", "description", "cents", "email_sent_at"]
    assert [it for it in personal + ordinary if name_looks_personal(it)] == personal


def test_inspect_lists_unmarked_fields_without_their_values(folder):
    schema = {"properties": {"email": PERSONAL, "city": {"x-personal": False}, "by": {"additionalProperties": {}}}}
    payload = {
        "email": "marked@example.com",
        "city": "Leeds",
        "people": [{"surname": "Quist"}],
        "memo": "mail hidden@example.com",
        "by": {"annika": "+4915112345678", "key@example.com": 1},
    }
    events = [
        event("s", "Seen.v1", payload, metadata='{"ip": "192.0.2.1"}'),
        event("s", "Other.v1", {"phone": 5550100}),
    ]
    report = builder.inspect(folder.write({"schemas/Seen/v1.json": schema}).fill(events).load())
    assert [(it["kind"], it["path"], it["by"]) for it in report.details["looks_personal"]] == [
        ("(any)", "metadata.ip", "name"),
        ("Other.v1", "phone", "name"),
        ("Seen.v1", "by.*", "e-mail address as key, phone number"),
        ("Seen.v1", "memo", "e-mail address"),
        ("Seen.v1", "people[].surname", "name"),
    ]
    assert not any(it in reports.render(report, "json") for it in ("example.com", "Quist", "49151", "192.0", "5550100"))


def with_step(members, result, **fields):
    step = f"""
        from workbench import FORGOTTEN, upcast

        @upcast("Joined.v2", to="Joined.v3")
        def later(data):
            name = data["member"]["name"]
            return {{**data, "extra": {result}}}
    """
    schema = closed(member=closed(name=PERSONAL), plan="string", **fields)
    return members.write({"schemas/Joined/v3.json": schema, "upcasters/later.py": step})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("result", "schema", "leaks"),
    [
        ("name", {}, True),
        ("[{'initial': name[:1]}]", {}, True),
        ("{name: 1}", {}, True),
        ("name.encode().hex()", {}, True),
        ("name", {"x-personal": False}, True),
        ("name[:1] + '.'", {"x-personal": False}, False),
        ("[name]", {"items": PERSONAL}, False),
        ("data['plan'] + ' text'", {}, False),
    ],
)
def test_a_step_that_moves_a_personal_value_to_an_unmarked_field(members, result, schema, leaks):
    with_step(members, result, extra=schema).write({"workbench.toml": ""})
    assert codes(members.check_upcasters()) == ["personal-data-unmarked"] * leaks


@pytest.mark.slow
def test_a_step_that_computes_with_a_forgotten_value(members):
    (finding,) = with_step(members, "name.title()", extra=PERSONAL).check_upcasters().findings
    assert (finding.code, finding.line) == ("uses-forgotten-value", 6)
    assert "'member.name' is forgotten" in finding.message
    assert with_step(members, "name if name is FORGOTTEN else name.title()", extra=PERSONAL).check_upcasters().ok
    assert with_step(members, "name.title()", extra=PERSONAL).write({"workbench.toml": ""}).check_upcasters().ok


@pytest.mark.slow
def test_a_handler_that_computes_with_a_forgotten_value_that_it_kept(members):
    members.edit(
        "projections/members.py",
        '    state["cents"] +=',
        '    state["payer"] = f"{state[\'name\']}"\n    state["cents"] +=',
    )
    (finding,) = members.check_upcasters().findings
    assert (finding.code, finding.line) == ("uses-forgotten-value", 11)
    assert finding.message == "members fails when 'member.name' of Joined.v2 is forgotten."


@pytest.mark.slow
def test_forbid_judges_only_current_versions(members):
    findings = members.write({"workbench.toml": "[privacy]\nforbid = true"}).check_upcasters().findings
    assert [(it.code, it.message) for it in findings] == [
        ("personal-data-forbidden", "'member.name' of Joined.v2 is personal."),
        ("personal-data-forbidden", "'payee_name' of Paid.v1 is personal."),
    ]


def test_a_mark_that_means_nothing(folder):
    folder.write({"schemas/Seen/v1.json": closed(name={"x-personal": {"subjekt": "id"}})})
    assert codes(folder.check_upcasters()) == ["invalid-mark"]


def test_a_subject_that_the_schema_lacks(folder):
    name = {"type": "string", "x-personal": {"subject": "payee"}}
    assert codes(folder.write({"schemas/Paid/v1.json": closed(payee_id="string", name=name)}).check_upcasters()) == [
        "invalid-mark"
    ]
