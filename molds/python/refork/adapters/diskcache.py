"""DiskCache: a cache's database is closed between transactions, and opens again on demand."""

from refork.adapters import Adapter

_CACHE = "diskcache.core.Cache"


class DiskCache(Adapter):
    versions = ("5", "6")
    classes = (_CACHE,)

    def before_fork(self) -> None:
        self.each(_CACHE, lambda cache: cache._txn_id or cache.close())
