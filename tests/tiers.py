"""Which command runs which test, by patterns of the tests' ids. CONTRIBUTING.md has the commands and their limits."""

import re

# Only `make test-long` runs these. CI keeps a shorter case of each.
LONG = [
    r"test_failing_every_statement_in_turn\[(mysql-|postgres-.*one-to-one|postgres-rollback)",
    r"test_kill_9_halfway_and_at_random_moments\[(mysql|postgres)-one-to-one",
    r"test_a_repair_that_is_killed_anywhere.*\[postgres",
    r"test_any_history_with_repairs_equals_the_model\[postgres",
    r"test_no_canary_is_written_unasked\[([4-9]|1\d)\]",
    r"test_public_schemas\.py.*iglu",
    r"test_an_installed_copy_runs_the_demo_and_the_tutorial\[git",
    r"test_alembic\.py.*\[mysql",
    r"test_it_is_refused_or_leaves_everything_true\[mysql.*one-to-one",
]

# CI runs these, and `make test` leaves them out.
THOROUGH = [
    r"\[.*\b(postgres|mysql)\b",  # the same test on a server. A test that is about a server is not among these
    r"test_a_whole_life\[(?!sqlite-default-schemas|file-own-program-stream)",
    r"test_failing_every_statement_in_turn|test_kill_9_halfway",
    r"test_no_canary_is_written_unasked\[[^0]",
    r"test_the_screening_acquits_nothing",
    r"test_compare_shows_what_is_not_personal",
    r"test_(public_schemas|packaging|cluster|shop|mutants|real_logs|alembic)\.py",
    r"tests/frameworks/",
]


def tier_of(test_id):
    """Return the marker that keeps a test out of `make test`, or None."""
    for marker, patterns in (("long", LONG), ("thorough", THOROUGH)):
        if any(re.search(pattern, test_id) for pattern in patterns):
            return marker
    return None
