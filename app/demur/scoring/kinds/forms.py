"""Forms, which say what an input was like without holding its content: its number of passes, say.

A kind makes its traits, which a calibration holds later requests to, from its forms. The audit stores the
form of each picked bundle, so that those traits can be made again when the input is gone.
"""

from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple, Protocol, cast

from demur.scoring.items.traits import Choice, Traits


class Form(Protocol):
    """Any object whose attributes are plain JSON values, such as a named tuple of them."""

    def _asdict(self) -> dict[str, Any]: ...


class LazyForm:
    """A form whose attributes are properties, so that serving works out only those that its gate needs."""

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _properties_of(cast(Any, type(self)))}


@cache
def _properties_of(form: type) -> list[str]:
    return [name for name, member in vars(form).items() if isinstance(member, property)]


class FixedTraits(NamedTuple):
    """The form of a kind whose own traits are the same for every item, and matter to every gate."""

    plain: dict[str, Any]
    choices: dict[str, dict[str, Any]]  # each `Choice`, by its fields

    @classmethod
    def of(cls, traits: Traits) -> "FixedTraits":
        """Lay traits out as JSON values."""
        plain, choices = {}, {}
        for name, trait in traits.items():
            if isinstance(trait, Choice):
                choices[name] = {option: getattr(trait, option) for option in _CHOICE_FIELDS}
            else:
                plain[name] = trait
        return cls(plain, choices)

    def traits(self) -> Traits:
        """Return the traits that `of` was given."""
        return self.plain | {name: Choice(**options) for name, options in self.choices.items()}


_CHOICE_FIELDS = [field.name for field in fields(Choice)]
