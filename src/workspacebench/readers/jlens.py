"""The J-lens: the unembedding of J·h, where J is the mean Jacobian from the layer onwards."""

from workspacebench.readers.jacobian.reader import JacobianReader

READER = JacobianReader("jlens")
