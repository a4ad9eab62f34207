"""Alembic's entry point. `demur.store.opening` passes in the connection, inside its own transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
