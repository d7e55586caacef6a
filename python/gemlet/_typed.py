"""Python's types as schemas, and its functions as tools. Pydantic does the work, and is imported only when needed."""

import functools
import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from gemlet import _media
from gemlet._errors import UsageError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Function = Callable[..., object]


def require(module: str) -> None:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        advice = f'a type as a schema, or a function as a tool, needs {module}: pip install "gemlet[pydantic]"'
        raise ModuleNotFoundError(advice, name=module) from error


def is_type(schema: object) -> bool:
    """Anything but a JSON Schema itself: a class, or the likes of `list[Pet]`."""
    return not isinstance(schema, Mapping | str | bool | int | float | list | tuple | None)


def adapter_for(kind: Any) -> "TypeAdapter[Any]":
    require("pydantic")
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def schema_of(kind: object, what: str) -> dict[str, Any]:
    try:
        return adapter_for(kind).json_schema()
    except (AttributeError, NameError, RuntimeError, TypeError) as error:  # Pydantic's own derive from these.
        raise UsageError(f"{what} has no JSON Schema: {error}") from error


def name_of(function: Function) -> str:
    name = getattr(function, "__name__", "")
    if not inspect.isroutine(function) or not name.isidentifier():
        raise UsageError(f"a tool is a dictionary, or a function or method that has a name, not {function!r}")
    return name


def functions_in(tools: Iterable[object]) -> dict[str, Function]:
    return {name_of(tool): tool for tool in tools if callable(tool)}


def declaration_of(function: Function) -> dict[str, Any]:
    """In OpenAI's form. The docstring describes the tool, and its parameters too if it lists them."""
    name = name_of(function)
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise UsageError(f"a model names its arguments, which the parameter {parameter} of {name} does not allow")
    if inspect.iscoroutinefunction(function):
        raise UsageError(f"{name} is async; give a plain function that waits for it")
    schema = schema_of(function, f"the tool {name}")

    require("docstring_parser")
    import docstring_parser

    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    for entry in docstring.params:
        if entry.description and entry.arg_name in schema["properties"]:
            schema["properties"][entry.arg_name].setdefault("description", entry.description)
    return {"name": name, "description": (docstring.description or "").strip(), "parameters": schema}


def result_of(function: Function, arguments: str) -> object:
    """Calls it with these JSON arguments, made into the types that it declares. Returns the content of a message."""
    from pydantic import ValidationError
    from pydantic_core import to_json

    # Pydantic sees the signature, and an error inside the function is not taken for its own.
    @functools.wraps(function)
    def checked(*given: object, **named: object) -> Callable[[], object]:
        return functools.partial(function, *given, **named)

    try:
        call = adapter_for(checked).validate_json(arguments)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        return f"Error: the arguments are not valid. {'; '.join(faults)}"
    result = call()
    if isinstance(result, str) or any(map(_media.is_media, result if isinstance(result, list) else [result])):
        return result
    return to_json(result, fallback=str).decode()
