"""What a running server has decided, and with which versions. The metrics and the pages both read it."""
