"""The audit: a random sample of live items, the labels that they get, and calibrating on those."""
