"""One store holds a subject for each row of two tables: matches by chance, and copies that would stay readable."""

from typing import NamedTuple

import builder
from samples import MEMBERS_LOG, PERSONAL
from support import closed, codes, event, passed

from workbench import Event

OWN = "own"
UNRELATED = "unrelated"
ANOTHERS_KEY = "another's key"


class Case(NamedTuple):
    marked: dict
    where: str
    elsewhere: dict
    others_alike: int = 0  # subjects with the same marked values


COINCIDENCES = [
    Case({"postcode": "2021"}, OWN, {"at": "2021-04-05T10:00:00Z"}),
    Case({"postcode": "2022"}, OWN, {"due": "2022-04-05"}),
    Case({"postcode": "2023"}, OWN, {"text": "paid at 2023-01-02 09:30:00"}),
    Case({"postcode": "4711"}, OWN, {"cents": 4711}),
    Case({"postcode": "4812"}, OWN, {"ref": "0a1b2c3d-aaaa-4812-8bcd-0a1b2c3d4e5f"}),
    Case({"postcode": "80331"}, UNRELATED, {"batch": 80331}),
    Case({"pin": "2019"}, OWN, {"at": "2019-04-05T10:00:00+01:00"}),
    Case({"pin": "5150"}, OWN, {"serial": 951507}),
    Case({"birth_year": 1999}, OWN, {"cents": 1999}),
    Case({"birth_year": 1995}, OWN, {"unitPrice": "1995.00"}),
    Case({"birth_year": 1987}, UNRELATED, {"vintage": 1987}),
    Case({"born": "1984-03-17"}, UNRELATED, {"due": "1984-03-17"}),
    Case({"kind": "shipping"}, UNRELATED, {"stage": "shipping"}, others_alike=3),
    Case({"kind": "Mobile"}, UNRELATED, {"client": "mobile app"}, others_alike=3),
    Case({"city": "Manchester"}, UNRELATED, {"depot": "Manchester"}, others_alike=3),
    Case({"job": "teacher"}, UNRELATED, {"text": "teacher discount"}, others_alike=3),
    Case({"first": "Thomas"}, ANOTHERS_KEY, {"note": "Peter Thomas"}, others_alike=3),
    Case({"first": "John", "last": "Smith"}, UNRELATED, {"text": "John Smith"}, others_alike=3),
    Case({"first": "Tom", "last": "Lee"}, OWN, {"text": "bottom leeway"}),
    Case({"first": "Eva", "last": "Fox"}, UNRELATED, {"staff": [{"a": "Eva", "b": "Ng"}, {"a": "Al", "b": "Fox"}]}),
]
LEFTOVERS = [
    Case({"postcode": "2018"}, OWN, {"text": "to 2018 on 2018-04-05T10:00:00Z"}),
    Case({"postcode": "6020"}, OWN, {"area": 6020}),
    Case({"postcode": "6021"}, OWN, {"price_zip": 6021}),
    Case({"birth_year": 1971}, OWN, {"cohort": 1971}),
    Case({"birth_year": 1972}, OWN, {"since": "1972-04-05T10:00:00Z"}),
    Case({"salary": 5200}, OWN, {"amount": 5200}),
    Case({"born": "1961-08-04"}, OWN, {"at": "1961-08-04T07:24:00Z"}),
    Case({"kind": "private"}, OWN, {"insurance": "private"}),
    Case({"first": "Priyamvada"}, UNRELATED, {"text": "ask priyamvada"}),
    Case({"city": "Ittoqqortoormiit"}, UNRELATED, {"to": "Ittoqqortoormiit"}),
    Case({"city": "Liverpool"}, OWN, {"to": "Liverpool"}, others_alike=3),
    Case({"tax_code": "RSSMRA85T10A562S"}, UNRELATED, {"text": "RSSMRA85T10A562S"}),
    Case({"last": "lindqvist"}, UNRELATED, {"stage": "lindqvist"}),
    Case({"last": "Okonkwo"}, ANOTHERS_KEY, {"note": "Call Okonkwo"}),
    Case({"last": "Abernathy"}, UNRELATED, {"text": "Abernathy"}, others_alike=2),
    Case({"email": "flat3@example.org"}, UNRELATED, {"to": "flat3@example.org"}, others_alike=3),
    Case({"first": "Li", "last": "Wu"}, UNRELATED, {"text": "for WU, Li"}),
    Case({"first": "伟", "last": "王"}, UNRELATED, {"text": "请联系王伟先生"}),
    Case({"street": "Elm", "number": 12}, UNRELATED, {"text": "12 Elm"}),
    Case({"street": "Oak", "number": 41}, UNRELATED, {"no": 41, "floor": 2, "road": "Oak"}),
]

# Other customers, who show which fields repeat a marked number and which do not.
BYSTANDERS = [
    (
        {"postcode": f"{7301 + number}", "birth_year": 1950 + number},
        {"cents": 1250 * number, "unitPrice": f"{990 + number}.00", "area": 7301 + number, "cohort": 1950 + number},
    )
    for number in range(1, 5)
]


def events_of(subject, case):
    yield event(subject, "Described.v1", {"person": case.marked})
    for number in range(case.others_alike):
        yield event(f"{subject}-alike-{number}", "Described.v1", {"person": case.marked})
    yield event(subject if case.where == OWN else f"{subject}-other", "Noted.v1", case.elsewhere)


def test_no_coincidence_stops_forget_and_no_leftover_gets_a_receipt(members):
    cases = {f"s{number}": case for number, case in enumerate(COINCIDENCES + LEFTOVERS)}
    fields = {name: {"x-personal": True} for case in cases.values() for name in case.marked}
    unmarked = {name: {} for case in cases.values() for name in case.elsewhere}
    members.write(
        {
            "schemas/Described/v1.json": {"properties": {"person": {"properties": fields}}},
            "schemas/Noted/v1.json": {"properties": unmarked | {"note": PERSONAL}},
        }
    )
    log = [each for subject, case in cases.items() for each in events_of(subject, case)]
    for number, (marked, elsewhere) in enumerate(BYSTANDERS):
        log += events_of(f"bystander-{number}", Case(marked, OWN, elsewhere))
    project = members.fill(log).encrypt().load()

    wrong = []
    for subject, case in cases.items():
        expected = ["plaintext-in-events"] if case in LEFTOVERS else []
        if codes(builder.forget(project, subject, dry_run=True)) != expected:
            wrong.append(case)
    assert wrong == []


def test_a_guess_in_a_small_store_is_on_the_receipt_and_ends_once_others_can_tell(members):
    address = closed(street="string", kind="string", since="integer") | {"x-personal": True}
    members.write({"schemas/Moved/v1.json": closed(address=address)})
    members.write({"schemas/Sent/v1.json": closed(stage="string", cents="integer")})

    def moved(stream, kind, since):
        return event(stream, "Moved.v1", {"address": {"street": f"1 {stream} Lane", "kind": kind, "since": since}})

    sent = [("ann", {"stage": "new", "cents": 1999}), ("parcel", {"stage": "shipping", "cents": 5})]
    members.fill([moved("ann", "shipping", 1999), *(event(stream, "Sent.v1", data) for stream, data in sent)])
    report = passed(members.forget("ann", overwrite=True, dry_run=True))
    assert report.details["taken_for_chance"] == ["Sent.cents", "Sent.stage"]

    home = {"address": {"street": "2 Elm Way", "kind": "home", "since": 2001}}
    for stream in ("bob", "cy", "di"):
        members.append(Event(stream, "Moved", home, 1), 1)
    assert members.forget("ann", overwrite=True).details["except"] == ["Sent.cents@2", "Sent.stage@3"]


def test_a_persons_own_orders_do_not_make_their_name_common(members):
    members.write({"schemas/Ordered/v1.json": closed(customer="string", to=PERSONAL)})
    orders = [event(f"order-{number}", "Ordered.v1", {"customer": "ann", "to": "Annika Quist"}) for number in range(5)]
    members.fill([MEMBERS_LOG[0], *orders])
    (finding,) = members.forget("ann", "order-0", overwrite=True).findings
    assert finding.count == 4
