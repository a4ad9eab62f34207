"""The content of each batch of feedback, and the subjects that feedback has counted."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("feedback_ids", sa.Column("content", sa.String(64)))
    op.create_table(
        "feedback_subjects",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("digest", sa.String(64), primary_key=True),
    )
