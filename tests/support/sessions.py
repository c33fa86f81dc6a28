"""SQL that the session tests of both languages send."""

# It only looks like a change to the session: all of it ends with its transaction.
PASSING = (
    "BEGIN; SET LOCAL app.shop = '1';"
    "SELECT set_config('app.user', 'me; SET pg_advisory_lock(1)', true);"
    "CREATE TEMP TABLE brief (id int) ON COMMIT DROP;"
    "SELECT pg_advisory_xact_lock_shared(7); COMMIT"
)
