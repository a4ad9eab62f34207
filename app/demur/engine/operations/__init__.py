"""The things that Demur does. Each is a method of the engine, and a route."""
