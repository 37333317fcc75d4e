"""A gate for LLM agents."""
