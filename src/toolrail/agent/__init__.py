"""The one loop, which asks a model for its turn and runs the calls in it.

This is the front door for `cli/`, `service/` and `integrations/`. `__init__.pyi` lists all that they may use, and each
name loads on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
