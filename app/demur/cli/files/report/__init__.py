"""Makes `demur report` and `demur episodes report`: advice, tables and plots, as a page and as files."""
