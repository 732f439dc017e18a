"""The rules for marks: they make sense, personal values stay under them, and a project may forbid them."""

from collections.abc import Iterator

from msgspec.structs import replace

from workbench.checks.runner import Case, Outcome, Slot
from workbench.checks.step_check import Failure, StepCheck
from workbench.events import Kind
from workbench.findings import Code, Fault
from workbench.json_values import codec
from workbench.privacy.leaks import PERSONAL_DATA_UNMARKED, leaks, with_other_values
from workbench.privacy.marks import marks_of
from workbench.privacy.pseudonyms import Pseudonyms
from workbench.project import Project
from workbench.schemas.catalog import place_in
from workbench.schemas.fields import Field
from workbench.schemas.keywords import MARK, subschemas

PERSONAL_DATA_FORBIDDEN = Code(
    "personal-data-forbidden",
    "[privacy] sets `forbid`, and a current version has a personal field.",
    "Add a version that holds a reference instead, and keep the data in an ordinary table.",
)
INVALID_MARK = Code(
    "invalid-mark",
    "`x-personal` has a value that means nothing, or names a subject that the schema lacks.",
    'Write `true`, `false`, or `{"subject": "name of a property"}`.',
)
_INPUTS_TRIED = 150


def mark_faults(project: Project) -> Iterator[Fault]:
    marks = marks_of(project)
    for file, document in project.catalog.documents.items():
        for path, node in subschemas(document):
            mark = node.get(MARK, True)
            names_subject = isinstance(mark, dict) and list(mark) == ["subject"] and isinstance(mark["subject"], str)
            if not (isinstance(mark, bool) or names_subject):
                yield Fault(INVALID_MARK, f"`{MARK}` is not a boolean or a subject.", place_in(file, (*path, MARK)))
    for kind, schema in () if project.catalog.faults else project.catalog.items():
        fields = list(marks.of(kind).declared())
        properties = {name for _, field, _ in fields for name in field.names}
        for name, field, inside in fields:
            if field.personal and not inside and marks.settings.forbid and kind not in project.chain.leaving:
                yield Fault(PERSONAL_DATA_FORBIDDEN, f"'{name}' of {kind} is personal.", schema.place)
            for subject in (mark.get("subject") for mark in field.marks if isinstance(mark, dict)):
                if isinstance(subject, str) and subject.partition(".")[0] not in properties:
                    message = f"The subject of '{name}' is '{subject}', which {kind} does not declare."
                    yield Fault(INVALID_MARK, message, schema.place)


def personal_inputs(check: StepCheck, case: Case) -> dict[Slot, tuple[Field, bytes]]:
    """Those of a case's payloads whose schemas have marks."""
    marks, versions = marks_of(check.project), check.project.catalog.versions
    kinds: list[tuple[Slot, Kind]] = [
        *enumerate(check.step.sources),
        *((type, versions(type)[-1]) for type in case.earlier),
    ]
    return {
        slot: (marks.of(kind), codec.encode(case.payload(slot)))
        for slot, kind in kinds
        if marks.of(kind).holds_personal
    }


def keeps_personal_data_marked(check: StepCheck) -> Iterator[Failure]:
    marks = marks_of(check.project)
    if not marks.any_personal:
        return
    pseudonyms = Pseudonyms(marks, b"")

    def find_faults(case: Case, outcome: Outcome) -> Iterator[Fault]:
        given, metadata = personal_inputs(check, case), (marks.metadata, codec.encode(case.metadata))
        other = replace(case, metadata=codec.decode(with_other_values(*metadata, pseudonyms)))
        for slot, payload in given.items():
            other = other.having(slot, codec.decode(with_other_values(*payload, pseudonyms)))
        if outcome.faults or other == case:
            return
        twin = check.run(other)
        for row, spot in leaks(marks, [*given.values(), metadata], outcome.rows, None if twin.faults else twin.rows):
            # A step may refuse the other values, as over a check digit. Then only a copy is proof.
            if not twin.faults or (len(str(spot.value)) > 3 and str(spot.value).encode() in codec.encode(case)):
                message = f"{check.step.name} puts personal data in '{spot.name}', which {row.kind} does not mark."
                yield Fault(PERSONAL_DATA_UNMARKED, message, check.step.place, spot.path)

    yield from check.failures(find_faults, check.spread(_INPUTS_TRIED))
