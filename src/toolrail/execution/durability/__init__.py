"""How a call is recorded, so that it is made at most once through any crash or race."""
