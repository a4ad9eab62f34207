"""What kinds give and guarantees take: scored items, the truth about them, and decisions on them."""
