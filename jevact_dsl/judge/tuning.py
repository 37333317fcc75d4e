"""A tuning file: what one judge should not be asked, and how far to trust its answers."""

import math
from collections.abc import Mapping
from io import StringIO
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field
from ruamel.yaml import YAML

from jevact_dsl.language import OpinionThreshold, Section, Threshold, Version, load_yaml

_SMALLEST = 1e-9

# A key is left with nothing under it when its last entry is deleted.
_Empty = BeforeValidator(lambda value: {} if value is None else value)
_Reasons = Annotated[dict[str, str], _Empty]


class Calibration(Section):
    """Corrects a judge whose probabilities are too sure, or lean one way."""

    slope: float = Field(1, gt=0, le=100, description="Multiplies a yes/no answer's log odds.")
    intercept: float = Field(0, ge=-100, le=100, description="Is then added to them.")
    temperature: float = Field(1, ge=0.01, le=100, description="Divides a choice's log probabilities.")

    def apply(self, probabilities: Mapping[str, float]) -> dict[str, float]:
        logits = {option: math.log(max(p, _SMALLEST)) for option, p in probabilities.items()}
        if logits.keys() == {"no", "yes"}:
            logits = {"no": 0, "yes": self.slope * (logits["yes"] - logits["no"]) + self.intercept}
        else:
            logits = {option: logit / self.temperature for option, logit in logits.items()}
        highest = max(logits.values())
        weights = {option: math.exp(logit - highest) for option, logit in logits.items()}
        total = sum(weights.values())
        return {option: weight / total for option, weight in weights.items()}


class Tuning(Section):
    """What `jevact tune` found for one judge and one policy."""

    version: Version = 1
    engine: str | None = Field(None, description="The judge that it was made for.")
    policy: str | None = Field(None, description="The name of the policy that it was made for.")
    drop: Annotated[dict[str, _Reasons], _Empty] = Field(
        {}, description="Questions not to ask, by tool, each with its reason."
    )
    drop_steps: _Reasons = Field({}, description="Checklist steps not to check, each with its reason.")
    threshold: Threshold | None = Field(None, description="How sure the judge must be of a harmful answer.")
    thresholds: Annotated[dict[str, Threshold], _Empty] = Field({}, description="The same, by question.")
    calibration: Calibration | None = Field(None, description="Applied to the answers that rules use.")
    second_opinion: OpinionThreshold | None = Field(None, description="The second opinion's threshold.")
    reviewer: str | None = Field(None, description="The engine whose opinions that threshold was fitted to.")


def load_tuning(path: str | Path) -> Tuning:
    return load_yaml(path, Tuning)[0]


def dump_tuning(tuning: Tuning) -> str:
    yaml, text = YAML(), StringIO()
    yaml.width = 1 << 20
    yaml.dump({key: value for key, value in tuning.model_dump().items() if value}, text)
    return "# Written by `jevact tune`. To undo a drop, delete its line.\n" + text.getvalue()
