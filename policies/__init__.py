"""The bundled policies, one folder each."""
