"""Candidate extraction: a shard's frames become evidence. It reads pixels and the plan, and never a decision."""
