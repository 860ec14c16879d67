"""Looking: a shard's frames become stored candidates. It reads pixels and the plan, and never a decision."""
