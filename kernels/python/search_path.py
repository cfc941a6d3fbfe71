"""Prints the folders that this Python imports from, and runs no code of any of them. It is started with `-S`."""

import os
import site
import sys

# The working folder is not among them.
sys.path[:] = filter(None, sys.path)
# A `.pth` file's own lines, and the two modules that customize a site.
vars(site).update(dict.fromkeys(["exec", "execsitecustomize", "execusercustomize"], lambda *_: None))
site.main()
sys.stdout.buffer.write(b"\0".join(map(os.fsencode, sys.path)))
