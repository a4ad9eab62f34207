"""The review page, on which people label an audit's items: its questions, its saving, and its advice."""
