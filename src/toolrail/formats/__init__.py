"""Pure codecs, one module a provider: definitions out, calls in, history back. No SDK imports and no I/O."""

from toolrail.formats.codec import FORMATS, encode, encode_result
from toolrail.formats.definitions import definition, definitions
from toolrail.formats.reading import StreamAssembler, aassemble_stream, assemble_stream, read_response
from toolrail.formats.text_calls import read_text_calls

__all__ = [
    "FORMATS",
    "StreamAssembler",
    "aassemble_stream",
    "assemble_stream",
    "definition",
    "definitions",
    "encode",
    "encode_result",
    "read_response",
    "read_text_calls",
]
