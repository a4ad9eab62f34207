"""demur report: tables, plots and a page."""
