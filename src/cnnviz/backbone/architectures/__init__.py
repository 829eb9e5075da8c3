"""The classic networks, for any input size, channel count, class count and width."""
