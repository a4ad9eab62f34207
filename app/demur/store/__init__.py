"""Keeps calibrations, their feedback and their audits in SQLite or PostgreSQL.

Operations use `calibrations.Calibrations` and `audits.Audits`, which open the transactions. Most other
modules are functions that read or write a few tables within their caller's transaction.
"""
