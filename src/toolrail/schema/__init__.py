"""From a signature to a schema, and from a call's arguments back to checked values."""
