"""Robot episodes, whole or streamed."""
