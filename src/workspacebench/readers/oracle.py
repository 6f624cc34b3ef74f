"""The Oracle Lens: a list of phrases whose reconstructions add up to the activation."""

from workspacebench.readers.generative.reader import GenerativeReader

READER = GenerativeReader("oracle", rl=True)
