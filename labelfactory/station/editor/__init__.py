"""The timeline editor: marking steps on a video in the browser, while the other cycles are filled in."""
