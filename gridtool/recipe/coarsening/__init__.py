"""Block means: the blocks, their weights, the arithmetic, and what describes the coarser grid."""
