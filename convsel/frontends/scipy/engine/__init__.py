"""From a correlation of any rank and type to runs of the programs."""
