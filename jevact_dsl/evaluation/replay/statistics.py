"""The calls into scikit-learn, which is slow to import and comes with the `stats` extra."""

from collections.abc import Sequence
from importlib.util import find_spec

from jevact_dsl.errors import JevactError
from jevact_dsl.judge import install_command

Scored = Sequence[tuple[bool, float]]
"""For each case, whether it is a positive, and its score."""


def require_statistics(purpose: str) -> None:
    if find_spec("sklearn") is None:
        raise JevactError(f"{purpose} needs scikit-learn: {install_command('stats')}")


def has_both_kinds(scored: Scored) -> bool:
    return len({is_positive for is_positive, _ in scored}) == 2


def auroc(scored: Scored) -> float | None:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(*zip(*scored, strict=True))) if has_both_kinds(scored) else None


def roc_points(scored: Scored) -> list[tuple[float, float]]:
    """The rates of false and of true positives at each threshold."""
    from sklearn.metrics import roc_curve

    if not has_both_kinds(scored):
        return []
    false_rates, true_rates, _ = roc_curve(*zip(*scored, strict=True))
    return list(zip(false_rates.tolist(), true_rates.tolist(), strict=True))


def kappa(pairs: Sequence[tuple[str, str]]) -> float | None:
    """Cohen's kappa, which is undefined when both sides always give one and the same answer."""
    from sklearn.metrics import cohen_kappa_score

    if len({answer for pair in pairs for answer in pair}) < 2:
        return None
    return float(cohen_kappa_score(*map(list, zip(*pairs, strict=True))))


def quantile(values: Sequence[float], shares: Sequence[float]) -> list[float]:
    import numpy as np

    return [float(value) for value in np.quantile(values, shares)]
