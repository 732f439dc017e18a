"""Why a rewrite or a rollback is refused. The preflight only reads, so a dry run refuses the same things.

Whatever hangs on the table is kept true by the rewrite, declared by the user, or a reason to refuse.
"""
