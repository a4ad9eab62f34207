"""Sample sets and claims from language models."""
