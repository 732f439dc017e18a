from shop import orders, upgrades
from workbench import Projection, SqlProjection, upcast

to_v2 = upcast("Placed.v1", to="Placed.v2")(upgrades.in_euros)
to_v3 = upcast("Placed.v2", to="Placed.v3", lookups=["customers"])(upgrades.with_lines_and_country)
order = Projection("order", orders.Order, evolve=orders.evolve)
summaries = SqlProjection("orders", tables=[orders.Summary], leave_out=["written_at"])
summaries.on("Placed")(orders.placed)
summaries.on("Shipped")(orders.shipped)
