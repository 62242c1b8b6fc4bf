"""Hides the secrets in a call's arguments from people and logs."""

from typing import Any

from toolrail.schema.names import schema_aliases
from toolrail.schema.shapes import Form, Shape
from toolrail.utils.sensitive import MASK


def mask(value: Any, shapes: list[Shape]) -> Any:
    """Copy a value with `MASK` wherever one of `shapes` has a secret.

    The value need not be valid. A part that has no place in a shape with secrets may be a misplaced one, and is masked.
    """
    forms = [form for shape in shapes if shape.holds_secret for form in shape.forms]
    if not forms or value is None:
        return value
    if any(form.is_secret or value in form.secret_defaults for form in forms):
        return MASK
    if isinstance(value, dict) and (objects := [form for form in forms if "object" in form.types]):
        real_names = {alias: name for name, alias in schema_aliases(shapes[0].root).items()} if _aliased(forms) else {}
        return {key: _member(item, real_names.get(key) or key, objects) for key, item in value.items()}
    if isinstance(value, list) and (arrays := [form for form in forms if "array" in form.types]):
        return [
            mask(item, [form.prefix[index] if index < len(form.prefix) else form.items for form in arrays])
            for index, item in enumerate(value)
        ]
    return value if any(type(value) in form.scalars for form in forms) else MASK


def _member(value: Any, name: str, forms: list[Form]) -> Any:
    shapes = [shape for form in forms if (shape := form.properties.get(name, form.extra))]
    return mask(value, shapes) if shapes else MASK


def _aliased(forms: list[Form]) -> bool:
    return any(form.has_aliases for form in forms)
