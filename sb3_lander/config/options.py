"""Turns a factory's typed keyword arguments into the pydantic model of its YAML options."""

import functools
import inspect
import operator
import typing
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, TypeIs

import pydantic
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from ..core.errors import UserError, suggest_name
from .document import Document
from .yaml_reader import Keys


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=(), defer_build=True)

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _reject_bool_as_number(cls, raw_value: object, validate: Callable[[object], object]) -> object:
        value = validate(raw_value)
        if isinstance(raw_value, bool) and type(value) in (int, float):
            raise ValueError("expected a number, not a boolean")
        return value


def get_signature(function: Callable[..., object], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Return the signature, tolerating annotations that are imported only under TYPE_CHECKING."""
    return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)


def _is_unresolved(annotation: object) -> bool:
    return isinstance(annotation, ForwardRef) or any(map(_is_unresolved, typing.get_args(annotation)))


def _get_type_hints(function: Callable[..., object]) -> dict[str, Any]:
    """Return the annotations, except those that use a name imported only under TYPE_CHECKING."""
    try:
        get_annotations(function)
    except NameError, AttributeError, TypeError:  # a name, a submodule, or a class that is generic only in its stubs
        hints = typing.get_type_hints(function, include_extras=True, format=Format.FORWARDREF)
        return {name: hint for name, hint in hints.items() if not _is_unresolved(hint)}
    return typing.get_type_hints(function, include_extras=True)


def iter_parameters(factory: Callable[..., object], skip: int) -> Iterator[tuple[inspect.Parameter, object]]:
    """Yield each parameter after the first `skip`, with its type. A class with **kwargs also yields its base's."""
    functions = [factory]
    if inspect.isclass(factory):
        functions = [vars(base)["__init__"] for base in factory.__mro__[:-1] if "__init__" in vars(base)]
        skip += 1
    for function in functions:
        try:
            hints = _get_type_hints(function)
        except NameError, TypeError:  # an undefined name in quotes, as in SB3; such options are not validated
            hints = {}
        declared = list(get_signature(function).parameters.values())
        for index, parameter in enumerate(declared):
            positional = parameter.kind is not parameter.KEYWORD_ONLY and index < skip
            if not positional and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                yield parameter, hints.get(parameter.name, Any)
        if not declared or declared[-1].kind is not inspect.Parameter.VAR_KEYWORD:
            return


def _iter_union_members(annotation: object) -> Iterator[Any]:
    """Yield the members of a union, expanding `type` aliases."""
    if isinstance(annotation, typing.TypeAliasType):
        yield from _iter_union_members(annotation.__value__)
    elif typing.get_origin(annotation) is typing.Union:
        for member in typing.get_args(annotation):
            yield from _iter_union_members(member)
    else:
        yield annotation


def _get_yaml_type(annotation: object) -> Any:
    """Return the part of a type that YAML can express, or None: `float | Callable` becomes `float`."""
    try:
        members = list(filter(_is_yaml_type, _iter_union_members(annotation)))
    except NameError, AttributeError:  # an alias, a bound or a field is imported only under TYPE_CHECKING
        return Any
    return functools.reduce(operator.or_, members) if set(members) - {type(None)} else None


def _is_yaml_type(annotation: Any) -> bool:
    if annotation in (int, float, bool, str, Any, type(None)):
        return True
    if typing.get_origin(annotation) is type:
        return False
    try:
        (adapter := TypeAdapter(annotation)).rebuild()  # raises NameError for an undefined name
        adapter.json_schema()
    except pydantic.PydanticUserError:
        return False
    return True


def build_options_model(
    factory: Callable[..., object],
    skip: int = 0,
    *,
    type_overrides: Mapping[str, Any] = {},
    host_fields: Mapping[str, Any] = {},
) -> type[Options]:
    """Return the pydantic model of a factory's options.

    :param skip: the number of leading positional arguments that the host passes
    :param type_overrides: a replacement type by option name; None hides the option
    :param host_fields: additional fields that the host reads, such as `weight`
    """
    fields: dict[str, Any] = {}
    for parameter, annotation in iter_parameters(factory, skip):
        yaml_type = type_overrides[parameter.name] if parameter.name in type_overrides else _get_yaml_type(annotation)
        if yaml_type is None or parameter.name.startswith("_"):
            continue
        if parameter.name in host_fields:
            raise UserError(f"the factory's parameter `{parameter.name}` belongs to the host; rename it")
        yaml_type = yaml_type | None if parameter.default is None else yaml_type
        fields.setdefault(
            parameter.name, (yaml_type, ... if parameter.default is parameter.empty else parameter.default)
        )
    return pydantic.create_model(getattr(factory, "__name__", "options"), __base__=Options, **fields, **host_fields)


def _is_model(annotation: object) -> TypeIs[type[BaseModel]]:
    return inspect.isclass(annotation) and issubclass(annotation, BaseModel)


def _iter_field_names(annotation: object, keys: Keys) -> Iterator[str]:
    """Yield the field names that are valid under `keys`, descending into unions and containers."""
    for member in _iter_union_members(annotation):
        if _is_model(member):
            if not keys:
                yield from member.model_fields
            elif keys[0] in member.model_fields:
                yield from _iter_field_names(member.model_fields[keys[0]].annotation, keys[1:])
        elif typing.get_origin(member) is Annotated:
            yield from _iter_field_names(member.__origin__, keys)
        elif keys:
            for content in typing.get_args(member):
                yield from _iter_field_names(content, keys[1:])


def _get_error_keys(location: tuple[Any, ...], data: Any, missing: bool) -> Keys:
    """Return an error's location without the names of union members that pydantic inserts."""
    keys = []
    for part in location:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list | tuple) and part in range(len(data))):
            keys.append(str(part))
            data = data[part]
    return (*keys, str(location[-1])) if missing else tuple(keys)


def validate[Model: BaseModel](model: type[Model], data: object, document: Document, keys: Keys = ()) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [
            (_get_error_keys(entry["loc"], data, entry["type"] == "missing"), entry) for entry in error.errors()
        ]
    # Report an unknown key first, since a typo also causes a missing key; then the deepest error in a union.
    subkeys, problem = max(
        problems,
        key=lambda pair: (pair[1]["type"] == "extra_forbidden", len(pair[0]), not pair[1]["type"].endswith("_type")),
    )
    if problem["type"] == "extra_forbidden":
        message = f"unknown key; {suggest_name(subkeys[-1], _iter_field_names(model, subkeys[:-1]))}"
    elif problem["type"] == "missing":
        message = "this is required"
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"expected `key: value` entries, got {problem['input']!r:.60}"
    else:
        message = problem["msg"].removeprefix("Value error, ")
        message += "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r:.60})"
    raise UserError(f"{document.locate((*keys, *subkeys))}: {message}")


Count = Annotated[int, pydantic.Field(ge=0, lt=1 << 53)]
PositiveCount = Annotated[int, pydantic.Field(gt=0, lt=1 << 53)]
Probability = Annotated[float, pydantic.Field(ge=0, le=1)]


def has_parameter(function: Callable[..., object], name: str) -> bool:
    """Return whether `function` has the parameter `name`, or is a class that forwards it to its base."""
    return any(parameter.name == name for parameter, _ in iter_parameters(function, 0))
