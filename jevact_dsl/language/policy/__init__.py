"""A whole policy: its format, loading it, and the compiled result."""
