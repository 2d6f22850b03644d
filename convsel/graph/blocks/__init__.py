"""Blocks: several layers that a CPU runs in one launch, tile by tile within its cache."""
