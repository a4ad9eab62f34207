"""Writes shares as percentages, for the commands' lines and for reports."""


def to_a_tenth(share: float) -> str:
    """Write a share to a tenth of a percent. Only none is 0.0%, and only all is 100.0%."""
    text = f"{share:.1%}"
    if text == "0.0%" and share > 0:
        return "<0.1%"
    if text == "100.0%" and share < 1:
        return ">99.9%"
    return text
