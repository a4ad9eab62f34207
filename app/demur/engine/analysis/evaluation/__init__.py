"""Measures whether an uncertainty is any good. /evaluate and `demur report` make their tables here."""
