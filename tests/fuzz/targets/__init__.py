"""Each target's `opened()` gives its seeds, and a check that raises if a case is mishandled."""

import pkgutil

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]
