"""Writes the generated pages. They are committed, so that the manual is whole when it is read as plain files."""

from manual import promises, reference

for path, text in (reference.pages() | promises.pages()).items():
    path.write_text(text, encoding="utf-8")
