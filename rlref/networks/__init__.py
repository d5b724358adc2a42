"""The networks. Each takes packed, raw observations: normalisation is its first layer."""
