"""A robot's recorded episodes: reading them, and reporting on the alarms that they allow."""
