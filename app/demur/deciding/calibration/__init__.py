"""From scored, judged items to a stored gate, and from that gate to decisions."""
