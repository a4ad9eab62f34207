"""The routes and middleware of the service. Start at `app.py`, which puts them together."""
