"""Writes the reference as plain Markdown, from signatures and docstrings. It imports none of the source."""

from collections.abc import Iterator
from pathlib import Path

import griffe

from manual import markdown
from manual.contents import INTERNAL, MADE_BY_PROGRAMS, PAGES, Page

ROOT = Path(__file__).parent.parent
NOTICE = markdown.notice("the docstrings")
INTRODUCTION = """These are all the public names. Any other module or name is private, and may change.
[The first page](index.md#install) says which extra each module needs.
[Commands](reference/commands.md) and [HTTP routes](reference/routes.md) have pages of their own."""
WIDTH = 100
Section = griffe.DocstringSectionKind


def pages() -> dict[Path, str]:
    package = griffe.load("toolrail", search_paths=[ROOT / "src"], allow_inspection=False)
    texts = {ROOT / "docs/reference" / page.file: _PageWriter().blocks(package, page) for page in PAGES}
    texts[ROOT / "docs/reference.md"] = _overview(package)
    return {path: markdown.page(blocks) for path, blocks in texts.items()}


def _overview(package: griffe.Module) -> Iterator[str]:
    yield "# Python API"
    yield NOTICE
    yield INTRODUCTION
    for page in PAGES:
        yield f"## [{page.title}](reference/{page.file})"
        rows = []
        for module, objects in _modules(package, page):
            links = [f"[`{each.name}`](reference/{page.file}#{_anchor(each)})" for each in objects]
            rows.append((f"`{module}`", ", ".join(links)))
        yield markdown.table(("Import from", "Names"), rows)


def _modules(package: griffe.Module, page: Page) -> Iterator[tuple[str, list[griffe.Object]]]:
    for path, names in page.names.items():
        module = package.modules_collection[path]
        yield path, [_resolved(module[name]) for name in (module.exports if names == "*" else names.split())]


class _PageWriter:
    def __init__(self) -> None:
        self._first_to_take: dict[str, str] = {}  # For each set of options, a link to where this page lists them.

    def blocks(self, package: griffe.Module, page: Page) -> Iterator[str]:
        yield f"# {page.title}"
        yield NOTICE
        for module, objects in _modules(package, page):
            for each in objects:
                yield f"## {_heading(each)}"
                yield _code(f"from {module} import {each.name}", _declaration(each, each.name))
                yield from self._describe(each)
                if each.is_class:
                    yield from self._members(each)
        for path in page.returned.split():
            record = package[path]
            yield f"## {record.name}"
            yield from self._describe(record)
            yield "toolrail gives you these. You do not import or make them."
            yield from self._members(record)

    def _describe(self, subject: griffe.Object) -> Iterator[str]:
        yield from (section.value for section in _sections(subject, Section.text))
        listed = _listed(subject, Section.parameters)
        options = _unpacked_options(subject)
        if options and options.path not in self._first_to_take:
            self._first_to_take[options.path] = f"[`{_heading(subject)}`](#{_anchor(subject)})"
            listed.pop("options", None)
            meanings = _listed(options, Section.parameters) or _described(options.all_members)
            listed |= meanings if any(meanings.values()) else {}
        elif options:
            name = list(subject.parameters)[-1].name
            listed.setdefault(name, f"The same as for {self._first_to_take[options.path]}.")
        yield markdown.table(("Parameter", "Meaning"), [(f"`{name}`", text) for name, text in listed.items()])

    def _members(self, cls: griffe.Class) -> Iterator[str]:
        members = _public_members(cls)
        async_twins = {name: members.pop(f"a{name}") for name in list(members) if f"a{name}" in members}
        parameters = _listed(cls, Section.parameters)
        fields = {name: each for name, each in members.items() if _is_field(each) and name not in parameters}
        meanings = _described(fields) | _listed(cls, Section.attributes)
        rows = [(f"`{name}`", _type_of(fields.get(name)), meaning) for name, meaning in meanings.items()]
        yield markdown.table(("Attribute", "Type", "Meaning"), rows)

        for name, method in members.items():
            if method.is_function and method.docstring:
                yield f"### {cls.name}.{name}"
                yield _code(_declaration(method, name))
                yield from self._describe(method)
                if name in async_twins:
                    yield f"In async code, use `a{name}`."


def _public_members(cls: griffe.Class) -> dict[str, griffe.Object]:
    """Give a class's own members, and then those that it inherits from a class that has no entry of its own."""
    inherited = {name: each for name, each in cls.inherited_members.items() if not _has_entry(_resolved(each).parent)}
    internal = {name for each in (cls, *cls.mro()) for name in INTERNAL.get(each.name, "").split()}
    members = cls.members | inherited
    return {name: _resolved(members[name]) for name in members if not name.startswith("_") and name not in internal}


def _has_entry(cls: griffe.Class) -> bool:
    return any(each is cls for page in PAGES for _, objects in _modules(cls.package, page) for each in objects)


def _is_field(member: griffe.Object) -> bool:
    """Tell an attribute that is declared or documented from one that a constructor merely sets."""
    if not member.is_attribute:
        return False
    constructor = member.parent.members.get("__init__")
    set_in_constructor = constructor and constructor.lineno < member.lineno <= constructor.endlineno
    return bool(member.docstring) or not set_in_constructor


def _unpacked_options(subject: griffe.Object) -> griffe.Class | None:
    """Find the `TypedDict` that `**options: Unpack[...]` names."""
    for parameter in subject.parameters if subject.is_function or subject.is_class else ():
        if str(parameter.annotation).startswith("Unpack["):
            return _resolved(subject.modules_collection[parameter.annotation.slice.canonical_path])
    return None


def _declaration(subject: griffe.Object, name: str) -> str:
    if subject.is_attribute:
        is_instance = isinstance(subject.value, griffe.ExprCall)  # How it is made is private.
        return "" if is_instance else f"{name} = {subject.value}"
    if subject.is_function:
        keyword = "async def" if "async" in subject.labels else "def"
        return _signature(f"{keyword} {name}", subject.parameters, f" -> {subject.returns}")
    constructor = subject.members.get("__init__")
    bases = [base.name for base in subject.mro() if _has_entry(base)]
    lines = [f"class {name}({bases[0]})"] if bases else []
    # A plain record needs no constructor here, because its fields are in its table of attributes.
    is_written_out = constructor and (constructor.lineno or _sections(subject, Section.parameters))
    if name in MADE_BY_PROGRAMS or (is_written_out and "__init__" not in INTERNAL.get(name, "")):
        lines.append(_signature(name, subject.parameters, ""))
    return "\n\n".join(lines)


def _signature(start: str, parameters: griffe.Parameters, end: str) -> str:
    parts = []
    for parameter in parameters:
        if parameter.name in ("self", "cls") and not parameter.annotation:
            continue
        if parameter.name.startswith("_"):
            continue
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind is griffe.ParameterKind.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if str(parameter.annotation).startswith("Unpack["):
            parts.append(f"**{parameter.name}")
            continue
        default = f" = {parameter.default}" if parameter.default and not stars else ""
        parts.append(f"{stars}{parameter.name}: {_spelt_out(parameter.annotation)}{default}")
    one_line = f"{start}({', '.join(parts)}){end}"
    return one_line if len(one_line) <= WIDTH else "\n".join([f"{start}(", *(f"    {p}," for p in parts), f"){end}"])


def _resolved(member: griffe.Object | griffe.Alias) -> griffe.Object:
    return member.final_target if member.is_alias else member


def _sections(subject: griffe.Object, kind: Section) -> list[griffe.DocstringSection]:
    parsed = subject.docstring.parse("google", warnings=False) if subject.docstring else []
    return [section for section in parsed if section.kind is kind]


def _listed(subject: griffe.Object, kind: Section) -> dict[str, str]:
    return {item.name: item.description for section in _sections(subject, kind) for item in section.value}


def _described(members: dict[str, griffe.Object]) -> dict[str, str]:
    return {name: member.docstring.value if member.docstring else "" for name, member in members.items()}


def _type_of(field: griffe.Attribute | None) -> str:
    return f"`{_spelt_out(field.annotation)}`" if field and field.annotation else ""


def _spelt_out(annotation: griffe.Expr | str) -> str:
    """Show the choices that a private alias of a `Literal` stands for, since the reader cannot look it up."""
    if isinstance(annotation, griffe.ExprName) and annotation.canonical_path.startswith("toolrail."):
        target = _resolved(annotation.parent.modules_collection[annotation.canonical_path])
        if target.is_attribute and str(target.value).startswith("Literal["):
            return str(target.value)
    return str(annotation)


def _heading(subject: griffe.Object) -> str:
    """Give the heading of an entry. That of `tool` is longer, or else it would have the same anchor as `Tool`."""
    if subject.parent.is_class:
        return f"{subject.parent.name}.{subject.name}"
    return "tool decorator" if subject.name == "tool" else subject.name


def _anchor(subject: griffe.Object) -> str:
    return _heading(subject).lower().replace(".", "").replace(" ", "-")


def _code(*parts: str) -> str:
    return "```py\n" + "\n\n".join(filter(None, parts)) + "\n```"
