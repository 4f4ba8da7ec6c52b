import sys

from ketstream._command import main

sys.exit(main())
