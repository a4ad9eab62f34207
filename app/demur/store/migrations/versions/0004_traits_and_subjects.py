"""Definitions in format 3, more of what feedback has counted, and refutations that outlive a delete."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from demur.store.accounts import split_watch
from demur.store.released_format import in_format_3

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("feedback_ids", sa.Column("content", sa.String(64)))
    _create_table("feedback_subjects", sa.Column("digest", sa.String(64), primary_key=True))
    _create_table(
        "kept_refutations",
        sa.Column("identity", sa.String(64), primary_key=True),
        sa.Column("violated", sa.Boolean, nullable=False),
        sa.Column("violated_segments", sa.Text, nullable=False),
    )
    accounts = _create_table(
        "segment_accounts",
        sa.Column("segment", sa.LargeBinary, primary_key=True),
        sa.Column("n", sa.BigInteger, nullable=False),
        sa.Column("total_loss", sa.Double, nullable=False),
        sa.Column("evidence", sa.Double, nullable=False),
        sa.Column("violated", sa.Boolean, nullable=False),
        sa.Column("account", sa.Text, nullable=False),
    )
    _rewrite_definitions()
    _move_segments_to(accounts)


def _create_table(name: str, *columns: sa.Column[Any]) -> sa.Table:
    return op.create_table(
        name,
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        *columns,
    )


def _move_segments_to(accounts: sa.Table) -> None:
    watches = sa.table("calibration_watches", *map(sa.column, ("name", "version", "watch")))
    connection = op.get_bind()
    for name, version in connection.execute(sa.select(watches.c.name, watches.c.version)).all():
        this = (watches.c.name == name) & (watches.c.version == version)
        rest, rows = split_watch(connection.execute(sa.select(watches.c.watch).where(this)).scalar_one())
        if rows:
            connection.execute(sa.update(watches).where(this).values(watch=rest))
            connection.execute(sa.insert(accounts).values(name=name, version=version), rows)


def _rewrite_definitions() -> None:
    versions = sa.table("calibration_versions", *map(sa.column, ("name", "version", "definition")))
    connection = op.get_bind()
    for name, version in connection.execute(sa.select(versions.c.name, versions.c.version)).all():
        this = (versions.c.name == name) & (versions.c.version == version)
        definition = connection.execute(sa.select(versions.c.definition).where(this)).scalar_one()
        connection.execute(sa.update(versions).where(this).values(definition=in_format_3(definition)))
