"""`python -m ioprofile`."""

import sys

from ioprofile.cli.main import main

sys.exit(main())
