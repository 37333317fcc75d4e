"""Recorded runs of an agent, and the files that hold them."""
