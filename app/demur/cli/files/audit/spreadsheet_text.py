"""Guards text in an exported CSV file with an apostrophe, and takes that off when the file comes back.

A spreadsheet would run text such as =A1, and would change 007 to 7 or 1-2 to a date. The apostrophe stops it.
"""

import re

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_WHOLE_NUMBER = re.compile(r"0|[1-9]\d{0,10}")  # it comes back as it went; a longer one is rounded
# Besides true and false: a digit among any punctuation, with at most one exponent's e, am, pm or month. Text
# that opens with a bracket is a list in JSON, which a spreadsheet leaves alone.
_VALUE = re.compile(
    rf"true|false|(?!\[)(?=\D*\d)[\W\d]*(?:(?:e|[ap]m|{_MONTH})[\W\d]*)?",  # a number, a date or a time
    re.IGNORECASE,
)
_LONGEST_VALUE = 40  # characters; longer text is taken to be no number or date
# Where a spreadsheet expects semicolons, it starts a new cell in the middle of a quoted one.
_CELL_START = r"(?:^|(?<=[;\t\r\n]))"
_FORMULA = r"""(?=[ "']*[=+\-@])"""


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a value or a formula."""
    if _looks_like_a_value(text):
        return f"'{text}"
    return re.sub(_CELL_START + _FORMULA, "'", text)


def unguarded(text: str) -> str:
    """Take off what `guarded` put on, as where a prediction was copied to be the label."""
    if text.startswith("'") and _looks_like_a_value(text[1:]):
        return text[1:]
    return re.sub(f"{_CELL_START}'{_FORMULA}", "", text)


def _looks_like_a_value(text: str) -> bool:
    """Say whether a spreadsheet would save this text otherwise than it was written."""
    if len(text) > _LONGEST_VALUE or _WHOLE_NUMBER.fullmatch(text) or re.search(r"[;\t\r\n]", text):
        return False
    return bool(_VALUE.fullmatch(text.strip()))
