"""Using an object itself as a key, whether or not it can be hashed."""


class IdentityKey:
    """Part of a key that is equal only for the very same object. It keeps the object, so its id is not reused."""

    __slots__ = ("thing",)

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdentityKey) and other.thing is self.thing
