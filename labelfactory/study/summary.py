"""What a time study finds. It is also summary.json."""

from typing import Literal

from pydantic import BaseModel

from labelfactory.study.statistics import Aim, Group, Times
from labelfactory.study.timing_error import TimingError


class Finding(BaseModel):
    recording: str
    start_s: float
    seconds: float
    subject: str
    product: str
    note: str
    missing: list[str]
    extra: list[str]
    reordered: list[str]


class Summary(BaseModel):
    format: Literal[1] = 1
    kind: Literal["time study"] = "time study"
    cycles: int
    median_cycle_s: float
    order: list[str]
    overall: Group
    by_subject: list[Group]
    by_product: list[Group]
    by_subject_and_product: list[Group]
    # The share of the cycles' time that no step covers.
    idle_share: float
    between_cycles: Times | None
    aim: Aim
    rating: float | None
    allowance: float | None
    unusual: list[Finding]
    irregular: list[Finding]
    left_out: list[Finding]
    timing_error: TimingError | None
