"""Evaluates postponed annotations, local types included.

`typing.get_type_hints` sees only a module's globals, and fails as a whole if one name is missing. Tools are often
defined inside functions, and the types of their hidden parameters are often imported for type checkers alone. So each
annotation is evaluated by itself, with the scopes that enclose its function.
"""

import re
import sys
from contextlib import suppress
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType, FunctionType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions

from toolrail.context import InjectedMarker, ToolContext


class Annotations:
    """Knows the names that one function's annotations can mean."""

    def __init__(self, function: object) -> None:
        self.globals: dict[str, Any] = getattr(function, "__globals__", {})
        self._function = function
        self._twins: dict[type, Any] = {}

    def evaluate(self, annotation: Any) -> Any:
        """Give the type that an annotation means. A name that cannot be reached raises `NameError`."""
        if isinstance(annotation, type):
            return annotation
        annotation = getattr(annotation, "__forward_arg__", annotation)
        holder = SimpleNamespace(__annotations__={"value": annotation})
        try:
            return get_type_hints(holder, self.globals, self._locals(annotation), include_extras=True)["value"]
        except (NameError, AttributeError):
            # The types of hidden parameters are never needed, and are often imported for type checkers alone.
            if is_injected(annotation) or re.match(
                r"['\"]?((\w+\.)*(Optional|Annotated)\[)*(\w+\.)*Injected\[", str(annotation)
            ):
                return Annotated[Any, InjectedMarker]
            if re.fullmatch(r"['\"]?((\w+\.)*Optional\[)?(\w+\.)*ToolContext(\]| \| None)?['\"]?", str(annotation)):
                return ToolContext
            raise

    def _locals(self, annotation: Any) -> dict[str, Any]:
        if not isinstance(self._function, FunctionType):
            return {}
        return _local_names(self._function, set(re.findall(r"\w+", str(annotation))))

    def portable(self, annotation: Any) -> Any:
        """Remake each `typing.TypedDict` in a type as that of `typing_extensions`, which pydantic needs on 3.11."""
        if sys.version_info < (3, 12) and is_typeddict(annotation):
            if annotation not in self._twins:
                self._twins[annotation] = twin = typing_extensions.TypedDict(annotation.__name__, {})  # type: ignore[operator]
                hints = get_type_hints(
                    annotation,
                    localns={**self._locals(annotation.__annotations__), annotation.__name__: annotation},
                    include_extras=True,
                )
                for name in "__doc__", "__module__", "__required_keys__", "__optional_keys__", "__total__":
                    setattr(twin, name, getattr(annotation, name))
                twin.__annotations__ = {name: self.portable(hint) for name, hint in hints.items()}
            return self._twins[annotation]
        arguments = getattr(annotation, "__args__", ())
        remade = tuple(map(self.portable, arguments)) if get_origin(annotation) else arguments
        if remade == arguments:
            return annotation
        if isinstance(annotation, UnionType):
            return Union[remade]  # noqa: UP007
        return annotation.copy_with(remade) if hasattr(annotation, "copy_with") else get_origin(annotation)[remade]


def is_injected(annotation: Any) -> bool:
    return any(InjectedMarker in getattr(option, "__metadata__", ()) for option in options_of(annotation))


def is_context(annotation: Any) -> bool:
    return any(bare(option) is ToolContext for option in options_of(annotation))


def bare(annotation: Any) -> Any:
    """Give the type without what `Annotated` adds."""
    return annotation.__origin__ if get_origin(annotation) is Annotated else annotation


def described(annotation: Any) -> str:
    """Give the text of `Annotated[T, "text"]`."""
    metadata = (item for option in options_of(annotation) for item in getattr(option, "__metadata__", ()))
    texts = (getattr(item, "documentation", item) for item in metadata)
    return next((text for text in texts if isinstance(text, str)), "")


def options_of(annotation: Any) -> tuple[Any, ...]:
    """List the members of a union. Any other type is its own only member."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _names_in(code: CodeType) -> tuple[str, ...]:
    is_function = code.co_flags & CO_OPTIMIZED
    return code.co_varnames + code.co_cellvars if is_function else code.co_names


def _local_names(function: FunctionType, wanted: set[str]) -> dict[str, Any]:
    """Collect names from what the function closes over, its class, and the enclosing scopes that are still running."""
    names = {parameter.__name__: parameter for parameter in getattr(function, "__type_params__", ())}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            names[name] = cell.cell_contents
    place = function.__code__.co_qualname
    frame: FrameType | None = sys._getframe() if "." in place else None
    while frame:
        code = frame.f_code
        encloses = frame.f_globals is function.__globals__ and place.startswith(f"{code.co_qualname}.")
        # Reading a frame's locals can keep them alive, so only a frame that may have a wanted name is read.
        if encloses and not wanted.isdisjoint(_names_in(code)):
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    members = getattr(function.__globals__.get(place.rpartition(".")[0]), "__dict__", {})
    return {name: value for name, value in members.items() if isinstance(value, type)} | names
