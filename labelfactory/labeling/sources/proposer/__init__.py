"""Making the plan: prompts, template queries and the levels that scores are measured against."""
