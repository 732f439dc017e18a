"""The events, the customers, and the read model."""

import sqlalchemy as sa
from alembic import op

revision = "first"
down_revision = None


def upgrade():
    op.create_table(
        "order_events",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("order_id", sa.String(60), nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("order_id", "revision"),
    )
    op.create_table(
        "customers",
        sa.Column("email", sa.String(60), primary_key=True),
        sa.Column("country", sa.String(2), nullable=False),
    )
    op.create_table(
        "summaries",
        sa.Column("order_id", sa.String(60), primary_key=True),
        sa.Column("total", sa.Numeric(12, 2), nullable=False),
        sa.Column("shipped_at", sa.DateTime),
        sa.Column("written_at", sa.DateTime, nullable=False, server_default=sa.func.now()),
    )


def downgrade():
    op.drop_table("summaries")
    op.drop_table("customers")
    op.drop_table("order_events")
