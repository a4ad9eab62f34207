"""The review page: what it asks of each item, saving the answers, and the way to the next gate."""
