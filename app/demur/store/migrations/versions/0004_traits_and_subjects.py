"""Definitions in format 3, each batch of feedback's content, and the subjects that feedback has counted."""

import sqlalchemy as sa
from alembic import op

from demur.store.released_format import in_format_3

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

    versions = sa.table("calibration_versions", *map(sa.column, ("name", "version", "definition")))
    connection = op.get_bind()
    for name, version in connection.execute(sa.select(versions.c.name, versions.c.version)).all():
        this = (versions.c.name == name) & (versions.c.version == version)
        definition = connection.execute(sa.select(versions.c.definition).where(this)).scalar_one()
        connection.execute(sa.update(versions).where(this).values(definition=in_format_3(definition)))
