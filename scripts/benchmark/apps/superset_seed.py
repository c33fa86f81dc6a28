"""Usage: superset_seed.py CHARTS. Puts that many charts on 20 dashboards."""

import json
import sys
from importlib import import_module

with import_module("superset.app").create_app().app_context():
    session = import_module("superset.extensions").db.session
    core, tables = map(import_module, ("superset.models.core", "superset.connectors.sqla.models"))
    charts, boards = map(import_module, ("superset.models.slice", "superset.models.dashboard"))

    table = tables.SqlaTable(
        table_name="orders",
        database=core.Database(database_name="shop", sqlalchemy_uri="sqlite://"),
        columns=[tables.TableColumn(column_name=f"column_{n}", type="INTEGER") for n in range(20)],
    )
    dashboards = [boards.Dashboard(dashboard_title=f"Board {n}", published=True) for n in range(20)]
    session.add_all([table, *dashboards])
    session.commit()
    for number in range(int(sys.argv[1])):
        chart = charts.Slice(
            slice_name=f"Chart {number}",
            viz_type="table",
            datasource_type="table",
            datasource_id=table.id,
            params=json.dumps({"groupby": [f"column_{number % 20}"], "metrics": ["count"]}),
        )
        dashboards[number % 20].slices.append(chart)
    session.commit()
