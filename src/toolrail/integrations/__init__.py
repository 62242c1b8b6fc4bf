"""Other systems' tools brought in, and ours offered to them."""
