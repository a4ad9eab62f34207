"""The stored rules that turn scored items into decisions. Their fields are part of the store's format."""
