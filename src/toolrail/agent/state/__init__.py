"""A run as a list of steps: what they are, what they add up to, and how they are stored."""
