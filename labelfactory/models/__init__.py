"""Adapters for pretrained models. Only `store` and `search` can be imported without torch."""
