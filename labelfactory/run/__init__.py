"""The run folder: its job, plan, evidence and decisions."""
