"""Adapters that put the gate inside agent frameworks and API clients."""
