# Observations that are not one image reach the network as the env gives them.
{}
