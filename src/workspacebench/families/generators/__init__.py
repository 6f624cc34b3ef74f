"""Families whose items are computed, so that fresh ones can be drawn.

Each family's module has `SIZES`, how many items of each rung the built-in bank holds, and
`draw(rung, count, seed)`. Rung 4 is harder than published, and is left out of the built-in bank.
"""
