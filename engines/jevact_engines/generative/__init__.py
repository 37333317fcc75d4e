"""The generative engine."""
