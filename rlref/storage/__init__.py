"""Where transitions wait to be learnt from. Storage also decides when learning happens."""
