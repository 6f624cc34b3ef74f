"""The R-lens: the J-lens, with the backward rules of `jacobian.rules`."""

from workspacebench.readers.jacobian.reader import JacobianReader

READER = JacobianReader("rlens")
