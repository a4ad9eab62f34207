"""Reading a language model's log: JSON Lines, with a prompt or a response and its label on each."""
