"""`python -m workspacebench` is `wsb`."""

import sys

from workspacebench.cli.main import main

sys.exit(main())
