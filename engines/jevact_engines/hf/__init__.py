"""The hf engine."""
