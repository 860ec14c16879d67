"""How long to train, and what happened while training."""

from pydantic import BaseModel


class Budget(BaseModel):
    """Training ends at whichever is spent first."""

    seconds: float | None = None
    steps: int | None = None

    def spent(self, seconds: float, steps: int) -> float:
        """From 0 to 1."""
        shares = [used / limit for used, limit in ((seconds, self.seconds), (steps, self.steps)) if limit]
        return min(1, max(shares))


class Check(BaseModel):
    step: int
    seconds: float
    # The mean since the check before.
    loss: float
    # On the validation set. Higher is better.
    quality: float


class History(BaseModel):
    steps: int = 0
    seconds: float = 0
    checks: list[Check] = []
    # The step whose weights were kept.
    best_step: int = 0
