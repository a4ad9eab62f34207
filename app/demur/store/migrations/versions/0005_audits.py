"""Audits, with their records and the forms that those share."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "audits",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("share", sa.Double, nullable=False),
        sa.Column("keep_days", sa.Double, nullable=False),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("last_label_at", sa.BigInteger),
        sa.Column("violated_at", sa.BigInteger),
        sa.Column("violations", sa.Text, nullable=False, server_default="{}"),
        *(
            sa.Column(count, sa.BigInteger, nullable=False, server_default="0")
            for count in ("n_waiting", "n_labelled", "waiting_bytes", "labelled_bytes")
        ),
    )
    op.create_table(
        "audit_forms",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("digest", sa.String(32), primary_key=True),
        sa.Column("form", sa.LargeBinary, nullable=False),
        sa.Column("used_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "audit_records",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("lot", sa.Double, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("digest", sa.String(32), nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("is_labelled", sa.Boolean, nullable=False),
        sa.Column("label", sa.LargeBinary),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_index("audit_records_by_lot", "audit_records", ["name", "is_labelled", "lot"])
    op.create_index("audit_records_by_time", "audit_records", ["name", "is_labelled", "at"])
