"""From raw video of repeated work to its cycles, and from one marked cycle to the steps of them all."""
