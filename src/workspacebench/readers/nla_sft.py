"""The natural language autoencoder as it is before RL."""

from workspacebench.readers.generative.reader import GenerativeReader

READER = GenerativeReader("nla", rl=False)
