"""Definitions in format 2, fitted arrays, segments, active versions, and what has changed for replicas."""

import hashlib

import sqlalchemy as sa
from alembic import op

from demur.store.released_format import in_format_2

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("store_revision", sa.Column("probe", sa.LargeBinary))
    op.add_column(
        "calibration_names", sa.Column("changed_at", sa.BigInteger, nullable=False, server_default="0")
    )
    op.alter_column("calibration_versions", "evidence", new_column_name="arrays")
    op.add_column("calibration_versions", sa.Column("fitted", sa.LargeBinary))
    op.add_column(
        "calibration_versions", sa.Column("identity", sa.String(64), nullable=False, server_default="")
    )
    op.add_column(
        "calibration_versions", sa.Column("violated_segments", sa.Text, nullable=False, server_default="[]")
    )
    op.add_column("calibration_names", sa.Column("active", sa.Integer))
    op.add_column(
        "calibration_names", sa.Column("activated_at", sa.Double, nullable=False, server_default="0")
    )
    op.execute(
        "UPDATE calibration_names SET active = "
        "(SELECT max(version) FROM calibration_versions WHERE name = calibration_names.name)"
    )
    op.create_table(
        "last_checks",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("result", sa.Text, nullable=False),
    )

    columns = ("name", "version", "created_at", "definition", "arrays", "identity")
    versions, connection = sa.table("calibration_versions", *map(sa.column, columns)), op.get_bind()
    for name, version in connection.execute(sa.select(versions.c.name, versions.c.version)).all():
        this = (versions.c.name == name) & (versions.c.version == version)
        row = connection.execute(sa.select(versions).where(this)).one()
        identity = hashlib.sha256(f"{row.created_at} {row.definition}".encode()).hexdigest()
        definition = in_format_2(row.definition, row.arrays)
        connection.execute(sa.update(versions).where(this).values(identity=identity, definition=definition))
