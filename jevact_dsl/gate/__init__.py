"""The checks, their feedback and the decision loop."""
