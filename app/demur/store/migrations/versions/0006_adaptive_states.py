"""The state of adaptive gates, beside their versions."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "adaptive_states",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("segment", sa.LargeBinary, primary_key=True),
        sa.Column("threshold", sa.Double),
        sa.Column("balance", sa.Double, nullable=False),
        *(
            sa.Column(count, sa.BigInteger, nullable=False)
            for count in ("n_labelled", "n_answered", "n_counted", "n_lost", "most_awaited")
        ),
        sa.Column("history", sa.Text, nullable=False),
        sa.Column("memory", sa.LargeBinary, nullable=False),
    )
