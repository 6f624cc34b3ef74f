"""The natural language autoencoder: an explanation from which the activation can be rebuilt."""

from workspacebench.readers.generative.reader import GenerativeReader

READER = GenerativeReader("nla", rl=True)
