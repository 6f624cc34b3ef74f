"""The Oracle Lens as it is before RL."""

from workspacebench.readers.generative.reader import GenerativeReader

READER = GenerativeReader("oracle", rl=False)
