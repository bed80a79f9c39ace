"""What the probe, the checks and the frameworks' modules share. It needs the standard library alone."""
