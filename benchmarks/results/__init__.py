"""docs/results.md, and the summaries of the reference runs that it is made from."""
