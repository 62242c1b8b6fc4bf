"""Open models read a tool's schema as text, and miss what stands behind a `$ref`, or send it as a string."""

import re
from collections.abc import Sequence
from dataclasses import replace

from toolrail.spec import ToolSpec

_FAMILIES = r"(?i)qwen|llama|glm|gpt-oss|minimax|deepseek|amazon\.nova"


def readable_by(model: str, specs: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
    """The same tools; for such a model, with each reference replaced by its target, unless it is recursive."""
    return list(map(_inlined, specs)) if re.search(_FAMILIES, model) else specs


def _inlined(spec: ToolSpec) -> ToolSpec:
    if "$defs" not in spec.parameters:
        return spec
    if "inlined" not in spec.memo:
        from toolrail.schema.dialects.references import Inliner, gather

        spec.memo["inlined"] = replace(spec, parameters=gather(Inliner(spec.parameters).inline(spec.parameters)))
    inlined: ToolSpec = spec.memo["inlined"]
    return inlined
