"""Stops a command on rows that may not be independent, or that the model was trained on.

A promise holds for independent examples that the model has not seen. A file often shows that its rows are
something else, in a column that no option names: a subject, such as a patient_id that repeats, or a split
with the value train. This module reads only names and values, so every reader of files uses it.
"""

import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

from demur.engine.analysis.evaluation.splits import TRAINING_WORDS, is_training, words_of
from demur.errors import FileError, excerpt

Columns = Mapping[str, Iterable[object]]


def _word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Headings that name a subject. Even if such a column has only one value, its rows are related.
_SUBJECTS = _word_set(
    "patient subject subj participant person individual volunteer donor mrn user username student speaker "
    "animal mouse session conversation conv dialogue dialog chat thread question video clip recording"
)
# These group rows too, but with only one value they are more likely a setting of the whole run.
_GROUPINGS = _word_set(
    "group case study series scan slide lesion visit encounter admission specimen household family customer "
    "client account author writer device image img document doc article prompt query problem item sample "
    "example scene sequence seq track episode trajectory file filename"
)
# After another word these mean something else, as in age_group, system_prompt and use_case.
_ONLY_ALONE = _word_set("group prompt case family sample example series")
_ID_WORDS = _word_set("id ids uid uuid guid identifier")
_SHORT_IDS = _word_set("pid sid qid eid usubjid")
# These make an id of a subject's noun, but not of any word: patient_no, and not zip_code.
_NUMBERING_WORDS = _word_set("no nr num number idx index key code name hash path")
# An id of one of these says what a row is or how it was made, and not where it came from.
_NOT_SUBJECTS = _word_set(
    "class category cat label target truth true gt gold pred predicted prediction answer choice option token "
    "model checkpoint config version fold split type language lang license"
)
_FLAG_WORDS = _word_set("is has in")

_TRAINING_STEMS = {"train"} | {word for word in TRAINING_WORDS if "train" not in word}
_HELD_OUT = _word_set(
    "test testing testset val valid validation dev eval evaluation holdout heldout held calibration calib cal"
)
_SPLIT_HEADINGS = _word_set("split splits subset partition part fold set dataset phase stage usage")
_SURE_SPLIT_HEADINGS = _word_set("split splits subset partition")
# These may stand beside "train" in a heading or a value without changing its meaning.
_FILLERS = _SPLIT_HEADINGS | _HELD_OUT | _FLAG_WORDS | _word_set("data only used for")
# Under such a heading, or beside such values, "train" is the vehicle.
_CLASS_HEADINGS = _word_set("class category label target pred predicted prediction object vehicle transport")
_VEHICLES = _word_set(
    "car bus truck tram bicycle bike motorcycle motorbike plane airplane aeroplane boat ship ferry taxi "
    "subway metro walk"
)
_MOST_SPLITS = 20  # a column with more distinct values is something else
_MOST_BLANKS = 0.25  # of a column's cells; with more, they are taken for merged cells
_LONGEST_SPLIT = 80  # characters

_GAPS = frozenset({"", "na", "n/a", "#n/a", "nan", "<na>", "nat", "none", "null", "-"})
_TRUE = _word_set("true yes")
_FALSE = _word_set("false no")


@dataclass(frozen=True)
class SubjectAndSplit:
    """Holds what the user says of the rows, with --subject, --independent, --split and --only."""

    subject: str | None = None  # the column that names each row's subject
    independent: bool = False  # the rows are unrelated, whatever repeats
    split: str | None = None  # the column that names each row's split
    only: tuple[str, ...] = ()  # the splits whose rows count

    def __post_init__(self) -> None:
        if self.subject is not None and self.independent:
            raise FileError("Give --subject or --independent, not both.")
        if self.only and self.split is None:
            raise FileError("--split and --only go together: --split names the column, and --only its value.")

    @property
    def columns(self) -> dict[str, str]:
        """The columns that are named, by their role."""
        named = {"subject": self.subject, "split": self.split}
        return {role: name for role, name in named.items() if name is not None}

    def chosen(self, splits: Iterable[object], row: str = "row") -> list[bool]:
        """Say of each row whether --only names its split. `row` is what messages call a row."""
        spelt = _spellings(splits)
        present = dict.fromkeys(spelt)
        for name in self.only:
            if _spelling(name) not in present:
                listed = excerpt(", ".join(filter(None, present)), 200)
                raise FileError(f"No {row} is in the split {name!r}. There are: {listed}.")
        wanted = set(map(_spelling, self.only))
        return [split in wanted for split in spelt]


def require_sound(file: str, unused: Columns, sampling: SubjectAndSplit, column: str = "column") -> None:
    """Stop unless the rows seem held out and independent, or the options say what to do with them.

    `unused` has the columns that no option names, cut to the rows that --only chose. `column` is the
    format's word for one, such as "key".
    """
    require_held_out(file, unused, sampling, column)
    require_independent(file, unused, sampling, column)


def require_held_out(file: str, unused: Columns, sampling: SubjectAndSplit, column: str = "column") -> None:
    """Stop if a column marks training rows, and --split has not named one."""
    if sampling.split is not None:
        return
    for name, values in unused.items():
        present = _values_if_relevant(name, values)
        marks_training = _marks_training(name, present)
        if marks_training == "surely" or (marks_training == "perhaps" and not sampling.independent):
            if_no_split = " If it marks none, give --independent." if marks_training == "perhaps" else ""
            raise FileError(
                f"{file}, {column} {name!r}: it seems to mark training rows, where a model does better than "
                f"on new ones. Choose held-out rows with --split {shlex.quote(name)} --only VALUE. "
                f"Its values are: {excerpt(', '.join(present[:_MOST_SPLITS]), 200)}.{if_no_split}"
            )


def require_independent(
    file: str, unused: Columns, sampling: SubjectAndSplit, column: str = "column", row: str = "row"
) -> None:
    """Stop if rows seem to share a subject, and neither --subject nor --independent is given."""
    if sampling.subject is not None or sampling.independent:
        return
    counts_by_column = repeated_subjects(unused)
    if not counts_by_column:
        return
    name, *others = counts_by_column
    counts = counts_by_column[name]
    distinct = "one value" if len(counts) == 1 else f"{len(counts)} values"
    likewise = f" These repeat too: {excerpt(', '.join(others), 200)}." if others else ""
    raise FileError(
        f"{file}, {column} {name!r}: it has {distinct} in {counts.total()} {row}s, and {row}s that share one "
        f"may not be independent. Give --subject {shlex.quote(name)} to count each value once, "
        f"or --independent if the {row}s are unrelated.{likewise}"
    )


def repeated_subjects(unused: Columns) -> dict[str, Counter[str]]:
    """Count the values of each column that is named like a subject and repeats, the likeliest first."""
    counts_by_column = {}
    for name, values in unused.items():
        noun = _subject_named(name)
        if noun is None:
            continue
        counts = Counter(value for value in _spellings(_filled_down(values)) if value not in _GAPS)
        is_setting = len(counts) == 1 and noun not in _SUBJECTS | _ID_WORDS
        is_flag = counts.keys() <= _TRUE | _FALSE
        if len(counts) < counts.total() and not is_setting and not is_flag:
            counts_by_column[name] = counts
    ranked = sorted(
        counts_by_column,
        key=lambda name: (_subject_named(name) not in _SUBJECTS, len(counts_by_column[name])),
    )
    return {name: counts_by_column[name] for name in ranked}


def columns_of(records: Sequence[Mapping[str, Any]], used: Iterable[str] = ()) -> dict[str, list[object]]:
    """Turn JSON objects into columns, without lists or the `used` keys. Nested keys give `meta.user`."""
    left_out = set(used)
    columns: dict[str, list[object]] = {}
    pending = [("", record) for record in records]
    for prefix, record in pending:
        for key, value in record.items():
            name = f"{prefix}{key}"
            if name in left_out or isinstance(value, list):
                continue
            if isinstance(value, Mapping):
                pending.append((f"{name}.", value))
            else:
                columns.setdefault(name, []).append(value)
    return columns


def plain_split(unused: Columns) -> str | None:
    """Return the name of a column that surely marks training rows, or None."""
    for name, values in unused.items():
        if _marks_training(name, _values_if_relevant(name, values)) == "surely":
            return name
    return None


def held_out_splits(name: str, splits: Iterable[object]) -> tuple[str, ...] | None:
    """List a column's splits other than those for training, or give None if it has none for training."""
    present = _distinct(splits)
    if _is_training_flag(name, present):
        return tuple(split for split in present if split in _FALSE | {"0"})
    held_out = tuple(split for split in present if not is_training(split))
    return None if len(held_out) == len(present) else held_out


def is_telling(name: str) -> bool:
    """Say whether a column of this name may matter even if it holds only numbers."""
    return _subject_named(name) is not None or _is_just_training(words_of(name))


def has_gaps(values: Iterable[object]) -> bool:
    """Say whether any value is empty, or a word for that such as NA."""
    return not _GAPS.isdisjoint(_spellings(values))


def numbered(subjects: Iterable[object]) -> list[int]:
    """Give each subject a number, which its rows share however they spell it."""
    numbers: dict[str, int] = {}
    return [numbers.setdefault(subject, len(numbers)) for subject in _spellings(subjects)]


def _subject_named(name: str) -> str | None:
    """Return the subject in a heading, such as "patient" in PatientID, or None. A bare id gives "id"."""
    words = [part for word in words_of(name) for part in _split_off_ending(word)]
    first_and_last = words[:1] + words[-1:]
    is_id = not _ID_WORDS.isdisjoint(first_and_last)
    nouns = [word for word in words if word not in _ID_WORDS | _NUMBERING_WORDS]
    if not nouns:
        return "id" if is_id else None
    *qualifiers, noun = nouns
    if noun in _SHORT_IDS:
        return "id"
    if is_id or len(words) == 1:
        noun = _singular(noun)
    if is_id:
        return None if noun in _NOT_SUBJECTS else noun
    is_qualified = bool(qualifiers) and "." not in name  # in meta.group, meta is only where it is kept
    if is_qualified and (noun in _ONLY_ALONE or qualifiers[0] in _FLAG_WORDS):
        return None
    return noun if noun in _SUBJECTS | _GROUPINGS else None


def _filled_down(values: Iterable[object]) -> list[object]:
    """Read a column of merged cells, where a subject stands only beside its first row."""
    cells = list(values)
    is_blank = [isinstance(cell, str) and not cell for cell in cells]
    if sum(is_blank) <= _MOST_BLANKS * len(cells) or is_blank[0]:
        return cells
    for row in compress(range(len(cells)), is_blank):
        cells[row] = cells[row - 1]
    return cells


def _split_off_ending(word: str) -> list[str]:
    """Split patientid into its two words, and leave valid and lipid whole."""
    for ending in _ID_WORDS | _NUMBERING_WORDS:
        if word.endswith(ending) and word.removesuffix(ending) in _SUBJECTS | _GROUPINGS:
            return [word.removesuffix(ending), ending]
    return [word]


def _singular(noun: str) -> str:
    """Take the plural's s off a noun that this module knows."""
    singular = noun.removesuffix("s")
    return singular if singular in _SUBJECTS | _GROUPINGS | _NOT_SUBJECTS else noun


def _marks_training(name: str, values: Sequence[str]) -> Literal["surely", "perhaps", "no"]:
    """Judge by a column's name and its distinct values whether it marks training rows."""
    if _is_training_flag(name, values):
        return "surely"
    heading = set(words_of(name))
    phrases = {frozenset(words_of(value)) for value in values if len(value) <= _LONGEST_SPLIT}
    training = [phrase for phrase in phrases if phrase & TRAINING_WORDS]
    if not training:
        # Beside a test split, one that has an unknown name is likely the one for training.
        are_held_out = {not _HELD_OUT.isdisjoint(phrase) for phrase in phrases}
        if heading & _SURE_SPLIT_HEADINGS and are_held_out == {True, False}:
            return "perhaps"
        return "no"
    if heading and heading <= _FILLERS | TRAINING_WORDS:
        return "surely"
    if len(phrases) > _MOST_SPLITS:  # prose, or the names of many classes
        return "no"
    has_held_out = any(phrase & _HELD_OUT for phrase in phrases.difference(training))
    if len(values) > _MOST_SPLITS:  # ids or paths, such as train/001.jpg, which --only cannot choose among
        return "perhaps" if has_held_out else "no"
    if has_held_out or heading & _SPLIT_HEADINGS:
        return "surely"
    names_classes = heading & _CLASS_HEADINGS or any(phrase & _VEHICLES for phrase in phrases)
    if any(map(_is_just_training, training)) and not names_classes:
        return "perhaps"
    return "no"


def _values_if_relevant(name: str, values: Iterable[object]) -> list[str]:
    """List a column's distinct values if it mentions training or is named like a split, and else none.

    Most columns do neither, and are spared the work of spelling every value.
    """
    texts = list(map(str, values))
    whole = unicodedata.normalize("NFKC", " ".join([name, *texts])).casefold()
    if any(stem in whole for stem in _TRAINING_STEMS) or not _SURE_SPLIT_HEADINGS.isdisjoint(words_of(name)):
        return _distinct(texts)
    return []


def _is_training_flag(name: str, values: Sequence[str]) -> bool:
    """Say whether a column such as is_train flags any row."""
    raised = set(values) - _FALSE - {"0"}
    return _is_just_training(words_of(name)) and bool(raised) and raised <= _TRUE | {"1"}


def _is_just_training(words: Iterable[str]) -> bool:
    """Say whether these words mean training, as train_set does and train_station does not."""
    others = set(words) - _FILLERS
    return bool(others) and others <= TRAINING_WORDS


def _distinct(values: Iterable[object]) -> list[str]:
    """List the distinct values in their plain spelling, without gaps."""
    return [value for value in dict.fromkeys(_spellings(values)) if value not in _GAPS]


def _spellings(values: Iterable[object]) -> list[str]:
    """Return each value in its plain spelling, which is worked out once for each distinct value."""
    texts = ["" if value is None else str(value) for value in values]
    spelt = {text: _spelling(text) for text in set(texts)}
    return [spelt[text] for text in texts]


def _spelling(value: str) -> str:
    """Give one text for a value, whatever its case and spacing, and for both 1 and 1.0."""
    text = " ".join(unicodedata.normalize("NFKC", value).replace("\u200b", "").split()).casefold()
    whole, point, fraction = text.partition(".")
    is_whole_number = point and whole.isdecimal() and not fraction.strip("0")
    return whole if is_whole_number else text
