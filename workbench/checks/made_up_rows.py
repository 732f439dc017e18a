"""Rows for a step that looks something up. The checks need no store, and what they record is committed.

No schema describes a row, so a step that fails on a made-up one may well be right. We look for a row that it accepts.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from workbench.checks.hints import hints
from workbench.checks.runner import STREAM_ID, TIMES, CaseOutcome
from workbench.events import Kind
from workbench.json_values.paths import walk
from workbench.schemas.catalog import Catalog
from workbench.schemas.sampling.payloads import chosen_payloads
from workbench.schemas.sampling.samples import distinct
from workbench.upcasting.lookups import ANY_KEY, RowsByKey
from workbench.upcasting.steps import Example, Step

Rows = dict[str, dict[str, Any]]  # one for each lookup
Attempt = Callable[[RowsByKey], CaseOutcome]
_MAX_RUNS = 3000
_HINTS_TRIED = 20


class MadeUpRows:
    """One row for each lookup, which every key finds. It gains columns as the steps ask for them."""

    def __init__(self, catalog: Catalog, steps: Sequence[Step]) -> None:
        self._catalog = catalog
        self._steps = [step for step in steps if step.lookups]
        self._rows: Rows = {name: _from_examples(step, name) for step in self._steps for name in step.lookups}
        self._hints = distinct(hint for step in self._steps for hint in hints(step))
        self._met: set[object] = set()
        self._has_optional_columns = False

    @property
    def usual(self) -> RowsByKey:
        """The rows as a case has them."""
        return _for_any_key(self._rows)

    def variations(self) -> Iterator[RowsByKey]:
        """Yield no rows at all, and then rows with another value in one column."""
        if not self._rows:
            return
        yield {}
        for name, row in self._rows.items():
            for column in row:
                for value in [None, False, *self._hints[:_HINTS_TRIED], *self._values(column, len(row))[:_HINTS_TRIED]]:
                    yield _for_any_key(_with(self._rows, name, column, value))

    def fit(self, attempt: Attempt, outcome: CaseOutcome) -> bool:
        """Look for rows with which an input passes, if it has failed in a new way. Tell whether the rows changed."""
        before = self._rows
        if outcome.faults and _sign_of(outcome) not in self._met:
            self._met.add(_sign_of(outcome))
            self._rows = self._search(attempt, outcome)
            outcome = attempt(self.usual)
        if not outcome.faults and not self._has_optional_columns:
            self._has_optional_columns = True
            self._add_optional_columns(attempt, outcome)
        return self._rows != before

    def _search(self, attempt: Attempt, failed: CaseOutcome) -> Rows:
        """Change one new column at a time. A change that gives a new fault may have mended the old one."""
        needed = self._rows  # with the columns that a step has asked for by name, even if the search fails
        seen = {_sign_of(failed)}
        open_ends = [self._changed(self._rows, failed)]
        for rows in islice(_depth_first(open_ends), _MAX_RUNS):
            outcome = attempt(_for_any_key(rows))
            if not outcome.faults:
                return rows
            if _sign_of(outcome) not in seen:
                seen.add(_sign_of(outcome))
                open_ends.append(self._changed(rows, outcome))
                if _missing_column(failed) and (_missing_column(outcome) or needed is self._rows):
                    needed = rows
        return needed

    def _changed(self, rows: Rows, failed: CaseOutcome) -> Iterator[Rows]:
        """Yield the rows with one changed column. The lookup that was called last comes first."""
        for name in dict.fromkeys(call.name for call in reversed(failed.looked_up)):
            for column in self._columns_to_change(name, rows[name], _missing_column(failed)):
                for value in self._values(column, len(rows[name])):
                    yield _with(rows, name, column, value)

    def _columns_to_change(self, name: str, row: dict[str, Any], missing: str | None) -> list[str]:
        new = [column for column in reversed(row) if column not in self._rows[name]]
        unused = [column for column in self._column_names() if column not in row]
        if missing and missing not in row:
            return [missing]
        return new + unused

    def _add_optional_columns(self, attempt: Attempt, usual: CaseOutcome) -> None:
        """Add each column that changes the output. A column that a step reads with `get` shows in no other way."""
        fields = self._input_fields()  # the code names those for the payload's sake
        for name in dict.fromkeys(call.name for call in usual.looked_up):
            for column in self._texts():
                if column not in self._rows[name] and column not in fields:
                    usual = self._try_column(attempt, name, column, usual)

    def _try_column(self, attempt: Attempt, name: str, column: str, usual: CaseOutcome) -> CaseOutcome:
        """Keep a column if its first accepted value changes the output. Return the outcome with the rows kept."""
        for value in self._values(column, len(self._rows[name])):
            rows = _with(self._rows, name, column, value)
            outcome = attempt(_for_any_key(rows))
            if outcome.faults:
                continue
            if outcome.fingerprint == usual.fingerprint:
                return usual
            self._rows = rows
            return outcome
        return usual

    def _input_fields(self) -> set[object]:
        payloads = self._payloads_of([kind for step in self._steps for kind in step.sources])
        return {path[-1] for path, _ in walk(payloads) if path}

    def _payloads_of(self, kinds: list[Kind]) -> list[Any]:
        return [payload for kind in kinds for payload in chosen_payloads(self._catalog[kind])]

    def _texts(self) -> list[str]:
        return [hint for hint in self._hints if isinstance(hint, str) and hint.isidentifier() and hint != "key"]

    def _times(self) -> list[str]:
        """Write a time in each format that the code names."""
        formats = [hint for hint in self._hints if isinstance(hint, str) and re.search("%[Yd]", hint)]
        return [datetime.fromisoformat(TIMES[0]).strftime(format) for format in formats]

    def _outputs(self) -> list[tuple[Any, Any]]:
        """List the names and values in payloads that the steps might give."""
        payloads = self._payloads_of([kind for step in self._steps for kind in step.targets])
        return [(path[-1], value) for path, value in walk(payloads[:5]) if len(path) > 1]

    def _column_names(self) -> list[str]:
        return distinct([*self._texts(), *(name for name, _ in self._outputs() if isinstance(name, str))])

    def _values(self, column: str, number: int) -> list[Any]:
        """List the values to try in a column. They differ by column, so the lock notices if a step mixes two up."""
        outputs = self._outputs()
        of_that_name = [value for name, value in outputs if name == column and value]
        plain = [3 + number, f"made-up {column}", str(3 + number), *of_that_name]
        others = [2.5, TIMES[0], TIMES[0][:10], STREAM_ID, "a@example.com", True, ["1"], "a-1", '["1"]']
        others += [dict.fromkeys(self._texts(), "1"), *self._times()]
        return distinct([*plain, *(value for _, value in outputs if value), *others, *self._texts()])


def _from_examples(step: Step, name: str) -> dict[str, Any]:
    given = (example.lookups.get(name, {}) for example in step.examples if isinstance(example, Example))
    return dict(next((row for rows in given for row in rows.values() if row), {}))


def _for_any_key(rows: Rows) -> RowsByKey:
    return {name: {ANY_KEY: row} for name, row in rows.items()}


def _with(rows: Rows, name: str, column: str, value: Any) -> Rows:
    return {**rows, name: {**rows[name], column: value}}


def _depth_first(open_ends: list[Iterator[Rows]]) -> Iterator[Rows]:
    while open_ends:
        rows = next(open_ends[-1], None)
        if rows is None:
            open_ends.pop()
        else:
            yield rows


def _sign_of(failed: CaseOutcome) -> object:
    """Return what tells one way of failing from another."""
    fault = failed.faults[0]
    return fault.message, fault.place, fault.path, _missing_column(failed)


def _missing_column(failed: CaseOutcome) -> str | None:
    cause = failed.faults[0].__cause__
    name = cause.args[0] if isinstance(cause, KeyError) and cause.args else None
    return name if isinstance(name, str) and name.isidentifier() and name != "key" else None  # no row has its key
