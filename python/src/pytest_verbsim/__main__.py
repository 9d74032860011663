"""What `verbsim exec` runs for a marked test."""

import sys

from .inside import main

sys.exit(main(sys.argv[1:]))
