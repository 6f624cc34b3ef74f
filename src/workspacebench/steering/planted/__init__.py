"""A small model whose workspace is known, on which the benchmark itself is graded."""
