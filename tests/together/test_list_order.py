"""A list that becomes a map, with reference data and encryption."""

import builder
import pytest
from support import closed, codes, dump, event, make_store, passed, sql

pytestmark = pytest.mark.slow

BUYER = {"type": "string", "x-personal": True}
STEP = """
    from workbench import upcast

    @upcast("Placed.v1", to="Placed.v2", lookups=["products"])
    def by_sku(data, context):
        lines = {sku: context.lookup("products", sku)["cents"] for sku in data["skus"]}
        return {"buyer": data["buyer"], "lines": lines}
    """
FILES = {
    "schemas/Placed/v1.json": closed(buyer=BUYER, skus={"type": "array", "items": {"type": "string"}}),
    "schemas/Placed/v2.json": closed(buyer=BUYER, lines={"type": "object", "additionalProperties": {}}),
    "upcasters/steps.py": STEP,
}
LOOKUP = "[lookups.products]\nquery = 'SELECT sku AS key, cents FROM products'\n"


def test_an_encrypting_migration_with_a_lookup_loses_no_order_unasked(tmp_path, postgres):
    make_store(postgres, [event("order-1", "Placed.v1", {"buyer": "Annika Quist", "skus": ["teapot", "cup"]})])
    sql(postgres, "CREATE TABLE products (sku text, cents integer)")
    sql(postgres, "INSERT INTO products VALUES ('teapot', 900), ('cup', 200)")
    config = f"store = '{postgres}'\nkeys = 'keys.db'\n{LOOKUP}"
    project = builder.ProjectFolder(tmp_path, postgres).write(FILES | {"workbench.toml": config})

    before = dump(postgres)
    assert codes(builder.migrate(project, encrypt=True)) == ["lost-items"]
    assert dump(postgres) == before

    project.edit("upcasters/steps.py", "lookups=", 'discards=["order of skus"], lookups=')
    passed(builder.migrate(project, encrypt=True))
    assert "Quist" not in str(dump(postgres))
