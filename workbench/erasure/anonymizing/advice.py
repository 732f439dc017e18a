"""Why a project cannot replay its anonymized copy: give fields their real values back, and see which are needed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import combinations, islice, takewhile

from workbench.erasure.anonymizing.anonymizer import Anonymizer
from workbench.erasure.anonymizing.fields import METADATA, FieldName, LogField
from workbench.erasure.anonymizing.given_rows import replay_rows
from workbench.erasure.anonymizing.rows import rows_of
from workbench.erasure.anonymizing.survey import Survey
from workbench.events import Row
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer
from workbench.replay.reader import Reader
from workbench.results.findings import Code, Fault, Findings, Place
from workbench.schemas.fields import ENTRY, ITEM

NEEDS_REAL_VALUE = Code(
    "needs-real-value",
    "The project replays the store, but not its anonymized copy: its code needs a value that was replaced.",
    "Mark the field `false` if it is not personal. Else write what the code asks of it as a `pattern` or `enum`.",
)
_STREAMS_FOR_A_CAUSE = 3
_STREAMS_TRIED = 30
_LINKED_STREAMS = 200


class FailedStreams(Observer[dict[str, str]]):
    """The cause of each stream's first fault."""

    def __init__(self, loop: Loop | None = None) -> None:
        self._causes: dict[str, str] = {}

    def on_fault(self, fault: Fault, row: Row) -> None:
        self._causes.setdefault(row.stream_id, f"{row.kind} {fault.place} {fault.message}")

    def result(self) -> dict[str, str]:
        return self._causes


class Adviser:
    """Finds the fewest fields with whose real values the failed streams replay."""

    def __init__(self, reader: Reader, survey: Survey, anonymizer: Anonymizer) -> None:
        self._reader = reader
        self._survey = survey
        self._anonymizer = anonymizer
        self._needed: dict[FieldName, LogField] = {}

    def findings(self, causes: dict[str, str]) -> Findings:
        """`causes` are by the stream's id in the original."""
        findings = Findings()
        for stream in islice(_some_of_each(causes), _STREAMS_TRIED):
            self._explain(stream)
        for field in self._needed.values():
            findings.add(NEEDS_REAL_VALUE, *self._advice(field))
        if not findings:
            findings.add(NEEDS_REAL_VALUE, self._without_a_field())
        return findings

    def _explain(self, stream: str) -> None:
        """A projection with a key, or with tables, may need other streams too."""
        if self._explain_among(stream, []):
            return
        ids = sorted(self._survey.index.ids)
        group = self._survey.group_of(stream)
        linked = [id for id in ids if self._survey.group_of(id) == group]
        if not self._explain_among(stream, linked[:_LINKED_STREAMS]):
            self._explain_among(stream, ids[:_LINKED_STREAMS])

    def _explain_among(self, stream: str, others: list[str]) -> bool:
        streams = tuple({stream, *others})
        rows = rows_of(self._reader, streams)
        anonymizer = self._anonymizer.keeping([], streams)
        if self._replays(stream, anonymizer.rows(rows)):
            return False

        def replays_with(fields: list[LogField]) -> bool:
            kept = [*self._needed.values(), *fields]
            return self._replays(stream, self._anonymizer.keeping(kept, streams).rows(rows))

        if self._needed and replays_with([]):
            return True
        replaced = sorted(anonymizer.replaced.values(), key=lambda field: field.name)
        if not replays_with(replaced):
            return False
        self._needed |= {field.name: field for field in self._fewest(replaced, replays_with)}
        return True

    def _fewest(self, fields: list[LogField], suffice: Callable[[list[LogField]], bool]) -> list[LogField]:
        """Personal fields are given up first, so that they are named only if nothing else helps."""

        def give_up(groups: Iterable[Collection[LogField]]) -> None:
            for group in groups:
                fewer = [field for field in fields if field not in group]
                if len(fewer) < len(fields) and suffice(fewer):
                    fields[:] = fewer

        treatment = self._survey.treatment
        personal = [field for field in fields if treatment(field).personal]
        give_up([personal, [field for field in fields if treatment(field).has_times]])
        give_up(combinations(personal, 1))
        give_up(combinations(fields, 1))
        give_up(combinations(fields, 2))  # two that must agree cannot be given up one by one
        return fields

    def _replays(self, stream: str, rows: list[Row]) -> bool:
        failed = FailedStreams()
        replay_rows(self._reader, rows, failed, self._reader.project.projections)
        return self._anonymizer.stream_id(stream) not in failed.result()

    def _advice(self, field: LogField) -> tuple[str, Place | None]:
        project = self._reader.project
        problem = f"The copy does not replay without the real value of {field.name}."
        kinds = [kind for kind in project.catalog if str(kind) == field.kind]
        place = project.catalog[kinds[0]].place if kinds else None
        if self._survey.treatment(field).personal:
            mend = "It is personal, so write what the code asks of it as a `pattern` or an `enum`, or loosen the code."
            return f"{problem} {mend}", place
        if kinds and kinds[0] in project.models:
            model = project.models[kinds[0]]
            return f"{problem} If it is not personal, {_mark_in_model(model.cls)}, and run `wb schemas`.", model.place
        return f"{problem} If it is not personal, {_mark_in_files(field, has_schema=bool(place))}.", place

    def _without_a_field(self) -> str:
        if self._anonymizer.replaces_ids:
            return "The copy does not replay, and no field was found to mend that. The code may need real stream ids."
        return "The copy does not replay, and no field was found to mend that. The code may need real times."


def _some_of_each(causes: dict[str, str]) -> Iterator[str]:
    taken = Counter[str]()
    for stream, cause in sorted(causes.items()):
        taken[cause] += 1
        if taken[cause] <= _STREAMS_FOR_A_CAUSE:
            yield stream


def _mark_in_model(cls: type) -> str:
    if hasattr(cls, "model_fields"):
        return 'give it `Field(json_schema_extra={"x-personal": False})`'
    if hasattr(cls, "__struct_fields__"):
        return 'give it `Meta(extra_json_schema={"x-personal": False})`'
    return 'give it `field(metadata={"x-personal": False})`'


def _mark_in_files(field: LogField, has_schema: bool) -> str:
    if field.kind == METADATA:
        path = ".".join(takewhile(lambda key: key not in (ENTRY, ITEM), field.path))
        key = f'"{path}"' if path else "its key"
        return f"add {key} to `keep_metadata` under [privacy]"
    if not has_schema:
        return 'run `wb init` to give the type a schema, and mark the field `"x-personal": false` there'
    if not field.schema.schemas:
        return 'declare it in the schema, with `"x-personal": false`'
    return 'mark it `"x-personal": false`'
