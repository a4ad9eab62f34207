"""The gateway: it stands in front of a language model, and scores its chat completions."""
