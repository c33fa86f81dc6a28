from depot.clients import reports
from depot.records import KINDS, Base

WORDS = "array['archive', 'order', 'report', 'garden', 'market']"

Base.metadata.create_all(reports)
with reports.begin() as connection:
    connection.exec_driver_sql(
        "insert into owners (name, email)"
        " select 'Owner ' || n, 'owner' || n || '@depot.test' from generate_series(1, 20) n"
    )
    for kind in KINDS:
        connection.exec_driver_sql(
            f"insert into {kind.name} (title, notes, state, amount, labels, owner_id)"
            f" select ({WORDS})[mod(n, 5) + 1] || ' ' || n, repeat('A note. ', 30),"
            " (array['open', 'held', 'closed'])[mod(n, 3) + 1], n * 1.5, '[\"a\", \"b\"]',"
            " mod(n, 20) + 1 from generate_series(1, 500) n"
        )
    connection.exec_driver_sql("analyze")
