"""A policy's own tests: conversations with the decisions that they must get."""

from jevact_dsl.evaluation.policy_tests.running import run_tests

__all__ = ["run_tests"]
