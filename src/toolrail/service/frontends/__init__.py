"""Chat in the protocols that front ends already speak."""
