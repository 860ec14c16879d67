"""The frame editor. The App shows it as a panel, and `templates pick` as a page of its own."""
