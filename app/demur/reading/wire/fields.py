"""The pydantic building blocks that request schemas share: their base classes, and types for their fields.

Validation's errors leave here as `InputError`s, each with a path to the bad value and a plain sentence.
"""

from typing import Annotated, Any, Self

from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)

from demur.errors import InvalidFieldsError, excerpt
from demur.reading.wire.body import MAX_VALUES
from demur.reading.wire.tensors import DATATYPES, decode_tensor, decode_where_it_lies, is_encoded
from demur_core.caching import computed_once
from demur_core.errors import InputError, TooLargeError

MAX_OPTION_LENGTH = 2**19  # of a tensor that stands for a list, such as `classes`


class at_path:
    """Report the faults raised inside the block as lying under `prefix` in the request."""

    def __init__(self, *prefix: str | int) -> None:
        self._prefix = prefix

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, InputError):
            raise type(error)((*self._prefix, *error.path), error.problem) from None
        if isinstance(error, InvalidFieldsError):
            faults = [InputError((*self._prefix, *fault.path), fault.problem) for fault in error.faults]
            raise InvalidFieldsError(faults) from None


def one_message(field: str, problem: str) -> Any:
    """Make a validator that reports any fault in a field as `problem`.

    It is for a field of several forms, where pydantic would give an error for each form.
    """

    def validated(_: type, value: object, validate: Any) -> Any:
        try:
            return validate(value)
        except ValueError:
            raise InputError((), problem) from None

    return field_validator(field, mode="wrap")(classmethod(validated))


class Schema(BaseModel):
    """A request, or a part of one, that Demur defines: an unknown field is a mistake."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, ignored_types=(computed_once,)
    )

    @model_validator(mode="before")
    @classmethod
    def _few_enough_unknown_fields(cls, document: Any) -> Any:
        """Refuse a document of very many fields at once, since pydantic would make an error for each."""
        if type(document) is dict and len(document) > _MOST_FIELDS and cls.model_config["extra"] == "forbid":
            unknown = next(str(key) for key in document if key not in cls.model_fields)
            raise InputError((unknown,), "is not a known field")
        return document

    @classmethod
    def parse(cls, document: object) -> Self:
        """Validate a document. Raise an `InputError` or, for several faults, an `InvalidFieldsError`."""
        try:
            parsed: Self = cls.__pydantic_validator__.validate_python(document)
            return parsed
        except ValidationError as error:
            reports = error.errors(include_input=False)[:_MOST_FAULTS]
            faults = [cls._fault(dict(report)) for report in reports]
            if len(faults) == 1:
                raise faults[0] from None
            raise InvalidFieldsError(faults) from None

    @classmethod
    def _fault(cls, error: dict[str, Any]) -> InputError:
        """Put one of pydantic's errors in Demur's own words."""
        path = error["loc"]
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            return type(cause)((*path, *cause.path), cause.problem)
        if error["type"] == "extra_forbidden":
            known = f"; the fields are {', '.join(cls.model_fields)}" if len(path) == 1 else ""
            return InputError(path, f"is not a known field{known}")
        if error["type"] == "missing":
            return InputError(path, "is required")
        if error["type"] == "string_pattern_mismatch":
            return InputError(path, f"must be {_PATTERN_MEANINGS[error['ctx']['pattern']]}")
        if error["type"] == "model_type":
            return InputError(path, "must be an object of named fields")
        return InputError(path, excerpt(error["msg"], 200))


class Record(Schema):
    """A part that other software writes, with keys of its own that Demur has no use for."""

    model_config = ConfigDict(extra="ignore")


_MOST_FAULTS = 5  # that one refusal lists
_MOST_FIELDS = 64  # more than any schema has

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
NAME_PATTERN = f"^{_NAME}$"
NAME_RULE = "up to 64 letters, digits, dots, dashes or underscores, starting with a letter or digit"
REFERENCE_PATTERN = f"^{_NAME}(@[1-9][0-9]{{0,8}})?$"
_PATTERN_MEANINGS = {
    NAME_PATTERN: NAME_RULE,
    REFERENCE_PATTERN: "a calibration's name, for its active version, or name@3",
}


class OpenInferenceTensor(BaseModel):
    """`data` is a flat or nested list, or little-endian bytes: base64 in JSON, bin in MessagePack."""

    shape: list[int]
    datatype: Annotated[str, Field(json_schema_extra={"enum": list(DATATYPES)})]
    data: list[Any] | str
    columns: list[str | int] | None = Field(default=None, description="A name for each, as a DataFrame has.")


class JsonNumpyTensor(BaseModel):
    """An array as the json_numpy package writes it."""

    data: str = Field(alias="__numpy__")
    dtype: str
    shape: list[int]


# For the API description only: decoding makes no pydantic object per element.
_TensorForms = list[float | bool | str | list[Any] | None] | OpenInferenceTensor | JsonNumpyTensor
Tensor = Annotated[NDArray[Any], PlainValidator(decode_tensor, json_schema_input_type=_TensorForms)]
# A model's large output, which is worth scoring on the GPU if that is where it lies.
DeviceTensor = Annotated[Any, PlainValidator(decode_where_it_lies, json_schema_input_type=_TensorForms)]


def _as_list(value: object) -> object:
    return _listed(value, MAX_VALUES)


def _as_short_list(value: object) -> object:
    return _listed(value, MAX_OPTION_LENGTH)


def _listed(value: object, most: int) -> object:
    """Turn a tensor into a list, unless it has too many entries. Anything else is left as it is."""
    if not is_encoded(value):
        return value
    tensor = decode_tensor(value)
    if tensor.size > most:
        raise TooLargeError((), f"has over {most} entries")
    return tensor.tolist()


def as_identifier(value: object) -> str | int:
    """Read a name or an id, which is text or a whole number. 7.0 is read as 7."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str) or (type(value) is int and abs(value) < 2**63):
        return value
    raise InputError((), "must be text or a 64-bit whole number")


# These let a list's field take an encoded tensor too.
AlsoAsTensor = BeforeValidator(_as_short_list)
AlsoAsLongTensor = BeforeValidator(_as_list)
Identifier = Annotated[str | int, PlainValidator(as_identifier, json_schema_input_type=str | int)]
Identifiers = Annotated[list[Identifier], Field(fail_fast=True), AlsoAsTensor]
Share = Annotated[float, Field(gt=0, lt=1)]


def one_of(schema: BaseModel, *names: str) -> str:
    """Return the name of the only one of these fields that is given. Refuse none, or several."""
    given = [name for name in names if getattr(schema, name) is not None]
    if len(given) != 1:
        at_fault = given[1] if given else names[0]
        raise InputError((at_fault,), f"send exactly one of {' and '.join(names)}")
    return given[0]


class Stored(BaseModel):
    """A part of the store's format. A field that this release does not know might change a decision."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, ignored_types=(computed_once,)
    )
