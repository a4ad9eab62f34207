"""Tells from a split's name whether its rows are those that the model was trained on.

Such rows are no evidence for a guarantee. /evaluate and the commands that read files both go by these names.
"""

import re

TRAINING_WORDS = frozenset(
    {"train", "training", "trainval", "trainset", "trainingset", "traindata", "trn"}
    | {"entraînement", "entrainement", "entrenamiento", "treino", "treinamento"}
    | {"обучение", "训练", "训练集", "訓練", "学習", "학습"}
)
_TERMINAL_COLOUR = r"\x1b\[[\d;]*m"
_BEFORE_A_CAPITAL = r"(?<=[a-z])(?=[A-Z])"  # patient|ID
_AFTER_AN_ACRONYM = r"(?<=[A-Z])(?=[A-Z][a-z]{2})"  # MRI|Scan


def is_training(split: object) -> bool:
    """Say whether a split's name, such as Train or train_2017, is that of training rows."""
    name = str(split)
    words = words_of(name) + words_of(name.lower())  # a stray capital, as in tRain, parts no words
    return any(word in TRAINING_WORDS or word.startswith("train") for word in words)


def words_of(name: str) -> list[str]:
    """Part a name such as PatientID or patient_id2 into lower-case words, without digits."""
    spaced = re.sub(f"{_TERMINAL_COLOUR}|{_BEFORE_A_CAPITAL}|{_AFTER_AN_ACRONYM}", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.casefold())
