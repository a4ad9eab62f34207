"""The service: its routes and pages, its settings, and the places where its jobs run."""
