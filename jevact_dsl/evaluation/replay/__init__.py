"""Judging recorded runs with a gate, and counting what it would have blocked."""

from jevact_dsl.evaluation.replay.replaying import Judged, replay

__all__ = ["Judged", "replay"]
