"""Telling from a split's name whether its rows are those that the model was trained on."""

import re

TRAINING_WORDS = frozenset(
    {"train", "training", "trainval", "trainset", "trainingset", "traindata", "trn"}
    | {"entraînement", "entrainement", "entrenamiento", "treino", "treinamento"}
    | {"обучение", "训练", "训练集", "訓練", "学習", "학습"}
)


def is_training(split: object) -> bool:
    """Say whether a split's name, such as Train or train_2017, is that of training rows."""
    name = str(split)
    words = words_of(name) + words_of(name.lower())  # a stray capital, as in tRain, parts no words
    return any(word in TRAINING_WORDS or word.startswith("train") for word in words)


def words_of(name: str) -> list[str]:
    """Part a name such as PatientID or patient_id2 into lower-case words, without digits."""
    spaced = re.sub(r"\x1b\[[\d;]*m|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.casefold())
