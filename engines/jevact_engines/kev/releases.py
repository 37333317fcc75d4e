"""What is known of Kev 1.0 that its checkpoints do not say."""

from dataclasses import dataclass

STATE_TOKENS = 65_536
"""The longest state that upstream's server takes."""
ROW_TOKENS = 73_728
"""The same for a state and one question together."""
SHORTEST_CONTEXT = 8_192


@dataclass(frozen=True, slots=True)
class Release:
    """One size of Kev 1.0, as published on the Hugging Face Hub."""

    repo: str
    commit: str
    """Of the tag `v1.0`: the main branches have been overwritten with other weights."""
    parameters: int
    context_tokens: int = SHORTEST_CONTEXT

    @property
    def summary(self) -> str:
        return f"Kev 1.0 on torch ({self.repo}), about {2 * self.parameters / 1e9:.0f} GB in bfloat16"


RELEASES = {
    "kev27b": Release("jaredpalmer/kev-27b", "af0e6d551bdc2cc724f3e9d7a8bee1cd4fb8f7bf", 25_624_600_064, 65_536),
    "kev9b": Release("jaredpalmer/kev-9b", "db029f08b290afd9fee4aa4bbcd9ae48602d1eb0", 7_936_684_544),
    "kev4b": Release("jaredpalmer/kev-4b", "6cfce5c2fa4b4bd64026336ab649c5ca78857d52", 4_205_751_296),
    "kev0.8b": Release("jaredpalmer/kev-0.8b", "bf75a6a8848ea6960ff2ed108d9ed44c2941174f", 752_393_024),
}


def validated_context(parameters: int) -> int:
    """That of the release of this size, so that a copy of one in a folder is treated as the release is."""
    return next((r.context_tokens for r in RELEASES.values() if r.parameters == parameters), SHORTEST_CONTEXT)
