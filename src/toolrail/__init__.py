"""Plain Python functions in, safe LLM tool calls out, with any provider."""

import lazy_loader

# `__init__.pyi` lists the public names. Each loads on first use, so a program that only needs schemas never pays for
# asyncio or SQLAlchemy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
