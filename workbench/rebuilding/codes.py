"""Why a rebuild, or its rollback, is refused."""

from workbench.results.findings import Code

EMPTY_REPLAY = Code(
    "empty-replay",
    "The replay leaves no row at all, so a rebuild would delete every row of the read model.",
    "Check the store, the `checkpoint` and the types that the projection handles.",
)
PROJECTOR_UNKNOWN = Code(
    "projector-position-unknown",
    "`wb` cannot tell which events the projector has applied, so one could be applied twice after a rebuild.",
    "Give `[oracles.NAME]` a `checkpoint`: a query for the last position that the projector has applied.",
)
CHECKPOINT_AHEAD = Code(
    "checkpoint-ahead",
    "The projector has applied events that the log lacks, so a rebuild would undo what they did.",
    "Check the store: it may be an old copy. If those events were removed on purpose, set the checkpoint to its end.",
)
AMBIGUOUS_ROWS = Code(
    "ambiguous-rows",
    "Two unique keys of a table disagree on which of production's rows is which row of the replay.",
    'Name the key that stays with a row, as in `SqlProjection(..., keys={"customers": ["stream_id"]})`.',
)
READ_MODEL_CHANGED = Code(
    "read-model-changed",
    "The read model, its checkpoint or the log changed between the replay and the writing.",
    "Stop the projector, or whatever else writes, and run the command again.",
)
ROWS_NOT_ADDRESSABLE = Code(
    "rows-not-addressable",
    "A table of a read model has no unique key by which a rebuild could find a row again.",
    "Give production's table a primary key, and declare its columns in the projection's table too.",
)
IDS_DIFFER = Code(
    "ids-differ",
    "A column refers to an id that is left out, and the replay has given other ids than production.",
    "Name the referring column in `leave_out` too. A rebuild then points it at production's ids.",
)
ROW_IS_REFERRED_TO = Code(
    "row-is-referred-to",
    "A row that would be deleted, or whose key would change, is referred to by a row that is not being rebuilt.",
    "Delete the referring rows or point them elsewhere. If the handlers write that table, add it to `tables`.",
)
NEEDS_SCRATCH = Code(
    "needs-scratch",
    "The private tables of the replay would hold or compare a value differently from production's tables.",
    "Set `scratch` to a server of production's engine.",
)
ROWS_REJECTED = Code(
    "rows-rejected",
    "The database refuses the rows of a read model, or gives other values back than were written.",
    "Make the projection's types and constraints those of production's tables, and set `scratch` to such a server.",
)
CHANGED_SINCE_REBUILD = Code(
    "changed-since-rebuild",
    "A rebuilt row was changed, deleted or added again afterwards, and a rollback would undo that too.",
    "Pass `--keep-changes` to leave such rows as they are, and restore the others.",
)
