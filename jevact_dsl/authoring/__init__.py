"""Writing a first policy: from schemas and logs, or from prose with a model."""
