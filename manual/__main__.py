"""Writes the generated pages. They are committed, so that the manual is whole when it is read as plain files."""

from manual import commands, promises, reference, routes

for path, text in (reference.pages() | commands.pages() | routes.pages() | promises.pages()).items():
    path.write_text(text, encoding="utf-8")
