"""Defines the tables as the newest migration leaves them.

A store in memory is made from these. Any other is made by `migrations/`, so a change here needs a migration,
and a new `SCHEMA`.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    false,
)

metadata = MetaData()


def _per_version(name: str, *columns: Column[Any]) -> Table:
    """Define a table whose key begins with a calibration's name and a version's number."""
    key = (
        Column("name", String(64), primary_key=True),
        Column("version", Integer, primary_key=True, autoincrement=False),
    )
    return Table(name, metadata, *key, *columns)


def of_version(table: Table, name: str, version: int) -> ColumnElement[bool]:
    """Return the condition that selects one version's rows of a table."""
    return (table.c.name == name) & (table.c.version == version)


SCHEMA = "0006"  # the newest migration

revisions = Table(  # one row
    "store_revision",
    metadata,
    Column("revision", BigInteger, nullable=False),  # counts every change, so that a cache can poll cheaply
    Column("probe", LargeBinary),  # written after a failure, to see whether there is room again
)

# A row outlives its calibrations, so that no version number is used twice.
names = Table(
    "calibration_names",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("last_version", Integer, nullable=False),
    Column("changed_at", BigInteger, nullable=False, server_default="0"),  # a revision
    Column("active", Integer),  # the version that the bare name means
    Column("activated_at", Double, nullable=False, server_default="0"),  # seconds since 1970
)

versions = _per_version(
    "calibration_versions",
    Column("created_at", String(32), nullable=False),  # ISO 8601, UTC
    Column("definition", Text, nullable=False),  # JSON
    Column("arrays", LargeBinary, nullable=False),  # .npz: the calibration items' scores and outcomes
    Column("violated", Boolean, nullable=False, server_default=false()),
    Column("fitted", LargeBinary),  # .npz: the parameters that serving needs
    Column("identity", String(64), nullable=False, server_default=""),  # the same wherever it is copied to
    Column("violated_segments", Text, nullable=False, server_default="[]"),  # JSON
)
# A watch is the account of a version's feedback.
watches = _per_version("calibration_watches", Column("watch", Text, nullable=False))  # JSON
# Each segment's part of a watch, so that feedback rewrites only the segments that it has items of.
segment_accounts = _per_version(
    "segment_accounts",
    Column("segment", LargeBinary, primary_key=True),  # UTF-8, since PostgreSQL's text cannot hold a NUL
    Column("n", BigInteger, nullable=False),  # these four repeat what replies need of the account
    Column("total_loss", Double, nullable=False),
    Column("evidence", Double, nullable=False),
    Column("violated", Boolean, nullable=False),
    Column("account", Text, nullable=False),  # JSON
)
# Where each adaptive gate stands, or each segment of one.
adaptive_states = _per_version(
    "adaptive_states",
    Column("segment", LargeBinary, primary_key=True),  # UTF-8; empty for a gate that has none
    Column("threshold", Double),
    Column("balance", Double, nullable=False),
    *(
        Column(count, BigInteger, nullable=False)
        for count in ("n_labelled", "n_answered", "n_counted", "n_lost", "most_awaited")
    ),
    Column("history", Text, nullable=False),  # JSON
    Column("memory", LargeBinary, nullable=False),  # MessagePack: a `Tracker` without its position
)
# The result of the last check for shift.
checks = _per_version("last_checks", Column("result", Text, nullable=False))  # JSON
# The batches and the subjects that feedback has counted, so that none counts twice.
feedback_ids = _per_version(
    "feedback_ids",
    Column("digest", String(64), primary_key=True),
    Column("content", String(64)),  # a digest; releases before 0.3.0 kept none
)
feedback_subjects = _per_version("feedback_subjects", Column("digest", String(64), primary_key=True))
# The identities of deleted versions, so that an import can tell a restored one from another with its number.
deleted = _per_version("deleted_versions", Column("digest", String(64), nullable=False))
# What was refuted of versions deleted here or in an imported store. It applies if the version comes back.
kept_refutations = _per_version(
    "kept_refutations",
    Column("identity", String(64), primary_key=True),
    Column("violated", Boolean, nullable=False),
    Column("violated_segments", Text, nullable=False),  # JSON
)

# Times here are microseconds since 1970.
audits = Table(
    "audits",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("share", Double, nullable=False),
    Column("keep_days", Double, nullable=False),
    Column("started_at", BigInteger, nullable=False),
    Column("last_label_at", BigInteger),
    Column("violated_at", BigInteger),
    Column("violations", Text, nullable=False, server_default="{}"),
    *(
        Column(count, BigInteger, nullable=False, server_default="0")
        for count in ("n_waiting", "n_labelled", "waiting_bytes", "labelled_bytes")
    ),
)
audit_forms = Table(  # what many records share, such as the names of the classes
    "audit_forms",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("digest", String(32), primary_key=True),
    Column("form", LargeBinary, nullable=False),  # JSON
    Column("used_at", BigInteger, nullable=False),  # by its newest record
)
audit_records = Table(  # the rows, images or responses that audits have picked for labelling
    "audit_records",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("id", String(32), primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("lot", Double, nullable=False),  # a random number under 1, by which records are drawn
    Column("version", Integer, nullable=False),
    Column("digest", String(32), nullable=False),  # of its form
    Column("size", Integer, nullable=False),  # of its body and its label
    Column("is_labelled", Boolean, nullable=False),
    Column("label", LargeBinary),  # MessagePack
    Column("body", LargeBinary, nullable=False),  # MessagePack
    Index("audit_records_by_lot", "name", "is_labelled", "lot"),
    Index("audit_records_by_time", "name", "is_labelled", "at"),
)
