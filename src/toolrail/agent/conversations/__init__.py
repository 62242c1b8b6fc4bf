"""What a run takes over from the runs before it."""
