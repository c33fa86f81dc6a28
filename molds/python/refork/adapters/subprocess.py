"""subprocess: the children that the app has let go of are reaped, as the next `Popen` would do."""

import sys

from refork.adapters import Adapter


class Subprocess(Adapter):
    def before_fork(self) -> None:
        sys.modules["subprocess"]._cleanup()
