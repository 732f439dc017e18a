"""Encrypting what a migration or a copy is about to write. Nothing that was decrypted gets past it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import Kind, Row, family_of
from workbench.findings import Fault
from workbench.privacy.ciphertext import may_hold_ciphertext
from workbench.privacy.keyring import Keyring, plaintext_in
from workbench.privacy.keys import KeyStore, NewKeys
from workbench.privacy.leaks import PERSONAL_DATA_UNMARKED, leaks, with_other_values
from workbench.privacy.marks import marks_of
from workbench.privacy.pseudonyms import Pseudonyms
from workbench.project import Project
from workbench.replay.loop import Loop, Track
from workbench.schemas.fields import Field
from workbench.upcasting.faults import UNREADABLE_PAYLOAD
from workbench.upcasting.run import Run, Stream


@dataclass
class _Inputs:
    """What a stream's next output is made from."""

    context: dict[str, bytes] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)  # several for a merge
    encrypted: bool = False  # anything in the stream so far, since steps can carry values forward


class Sealer:
    def __init__(self, loop: Loop, new_keys: NewKeys, everything: bool = False) -> None:
        """With `everything`, plaintext is encrypted too, even in rows that no step changes."""
        self.loop, self.everything = loop, everything
        self.keyring = Keyring.of(loop.project, new_keys)
        self.marks, self._decoder = self.keyring.marks, loop.store.layout.decoder()
        self._run = Run(loop.run.chain, loop.run.decode, scope=loop.run.scope)
        self._inputs: dict[str, _Inputs] = {}
        self._needs = lru_cache(None)(self._needs_of)
        self._disguised = lru_cache(64)(partial(with_other_values, pseudonyms=Pseudonyms(self.marks, b"")))

    def seal(self, raw: Row, out: list[Row], track: Track) -> list[Row]:
        """`out`, fit to be written. `track.stored` in it stands for the stored row as it is, and is not."""
        stored, at_rest = track.stored, self._decoder(raw) if self._decoder else raw
        inputs = self._inputs.get(track.id) or self._inputs.setdefault(track.id, _Inputs())
        inputs.encrypted |= may_hold_ciphertext(at_rest.data) or may_hold_ciphertext(at_rest.metadata)
        inputs.rows.append(stored)
        try:
            if len(out) == 1 and out[0] is stored:
                if self.everything and plaintext_in(self.marks, at_rest, stored):
                    out = [self.keyring.encrypt(stored)]
            elif out and (self.everything or inputs.encrypted):
                self._require_marked(inputs, out)
                out = [self.keyring.encrypt(row) for row in out]
        except (ValueError, RecursionError):
            raise Fault(UNREADABLE_PAYLOAD, f"The metadata of a {stored.type} cannot be read.") from None
        if not track.held:
            inputs.context, inputs.rows = dict(track.context), []
        return out

    def stream_ended(self, track: Track) -> None:
        self._inputs.pop(track.id, None)

    def _require_marked(self, inputs: _Inputs, out: list[Row]) -> None:
        needed = {family for row in inputs.rows for family in self._needs(row.type, row.version)}
        context = {it: (self._current[it], text) for it, text in inputs.context.items() if it in needed}
        parts = [{part: (it, getattr(row, part)) for part, it in self.marks.parts(row)} for row in inputs.rows]
        given = [*context.values(), *(payload for each in parts for payload in each.values())]
        if not any(marks.holds_personal for marks, _ in given):
            return
        stream, scene = Stream(self._run), self.loop.scene
        stream.context = inputs.context | {family: self._disguised(*it) for family, it in context.items()}
        rows = [
            replace(row, **{part: self._disguised(*it) for part, it in each.items()})
            for row, each in zip(inputs.rows, parts, strict=True)
        ]
        other: list[Row] | None = []
        try:
            for scene.row in rows:
                other = stream.push(scene.row)
        except Fault:
            other = None
        finally:
            scene.row = None
        for row, spot in leaks(self.marks, given, out, other):
            message = f"Personal data would be written in the clear, in '{spot.name}' of {row.kind}."
            raise Fault(PERSONAL_DATA_UNMARKED, message, self.marks.catalog[Kind(row.type, row.version)].place)

    def _needs_of(self, type: str, version: object) -> set[str]:
        kinds = self.marks.kinds(Row("", type, b"", version))
        return {family_of(it) for kind in kinds for step in self._run.chain.steps_from(kind) for it in step.needs}

    @cached_property
    def _current(self) -> dict[str, Field]:
        return {kind.family: self.marks.of(kind) for kind in self.marks.catalog}  # the newest comes last


def require_something_to_encrypt(project: Project) -> None:
    KeyStore(project.config).exists()  # named and reachable, though it need not be there yet
    if not marks_of(project).any_personal:
        raise WorkbenchError(
            'There is nothing to encrypt: no field is marked "x-personal". `wb inspect` suggests some.'
        )


def commit_keys(project: Project, new_keys: NewKeys, subjects: Iterable[str]) -> None:
    """Call it before the first write of anything that was encrypted for these new subjects."""
    if ordered := sorted(subjects):
        store = KeyStore(project.config)
        store.create()
        store.add(map(new_keys.of, ordered))
