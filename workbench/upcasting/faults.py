"""What can go wrong when an event meets the chain."""

from workbench.results.findings import Code

UNREADABLE_PAYLOAD = Code(
    "unreadable-payload",
    "A stored payload, its metadata or its time cannot be read, or is past the limits of size or nesting.",
    "Replace or remove the row with `@repair(ID, types=[TYPE], unreadable=True)`, which gets the unreadable part as "
    "bytes. Or record it as known to be bad with `wb accept`.",
)
INVALID_EVENT = Code(
    "invalid-event",
    "A stored event breaks the schema of its own version.",
    "Loosen the schema to what was really written, or record the event as known to be bad with `wb accept`.",
)
UNKNOWN_VERSION = Code(
    "unknown-version",
    "A stored event has a version for which there is no schema, such as one newer than this checkout.",
    "Update the checkout, or add the schema and the step for that version.",
)
AMBIGUOUS_VERSION = Code(
    "ambiguous-version",
    "The store records no version, and a payload fits several schemas that lead to different results.",
    "Tighten the schemas with `required` or `additionalProperties: false` until only one fits. "
    "If they have the same shape, rename a field in the later version, or add a version column.",
)
STEP_CRASHED = Code("step-crashed", "A step raised an exception.", "Make the step handle this input.")
NOT_JSON = Code(
    "not-json",
    "A step returned nothing, or something that would not be stored as it is.",
    "Return only dicts with text keys, lists, text, finite numbers, booleans and None.",
)
INVALID_OUTPUT = Code(
    "invalid-output", "A step's output breaks the schema of its target.", "Mend the step, or the target's schema."
)
BAD_SPLIT = Code(
    "bad-split",
    "A split returned no list of parts, or a kind that it does not declare.",
    "Return a list of `(kind, payload)`, with kinds from `into`.",
)
WROTE_TO_EVENT = Code(
    "wrote-to-event",
    "A step changed `context.event`, which is only a copy, so the change would be lost.",
    "Change `context.metadata`, or the payload that the step returns.",
)
BROKEN_ASSUMPTION = Code(
    "broken-assumption",
    "A stored event breaks a step's `assume`.",
    "Widen the assumption and handle the case, or record the event with `wb accept`.",
)
MISSING_CONTEXT = Code(
    "missing-context",
    "A step asked for an earlier event that is not there, or whose type is not in its `needs`.",
    "List the type in `needs`, and pass `default=` to `context.earlier` if a stream may lack it.",
)
UNPAIRED_PART = Code(
    "unpaired-part",
    "A part of a merge is not directly next to the other parts, in the listed order.",
    "Upcast the parts one by one instead of merging, or record the event with `wb accept`.",
)
NOT_MIGRATED = Code(
    "not-migrated",
    "The migrated copy still holds an event of an old version.",
    "Check that `[layout]` says where the version is stored.",
)
NOT_REPEATABLE = Code(
    "not-repeatable",
    "A step or a projection gave two different results for the same input.",
    "Keep nothing between calls in a global. Sort what comes out of a set, and name time zones. "
    "Do not use the clock, random values, `hash()` or `id()`.",
)
