import os

import sqlalchemy as sa
from alembic import context

with sa.create_engine(os.environ.get("SHOP_DATABASE", "sqlite:///shop.db")).connect() as connection:
    context.configure(connection=connection)
    with context.begin_transaction():
        context.run_migrations()
