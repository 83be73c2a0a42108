"""`python -m keras_fairpre` is `fairpre`."""

import sys

from keras_fairpre.cli import main

sys.exit(main())
