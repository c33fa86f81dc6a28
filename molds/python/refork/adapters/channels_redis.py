"""channels_redis: each fork gets its own name in the channel layer.

Processes that had the same one would take each other's messages.
"""

from typing import Any
from uuid import uuid4

from refork.adapters import Adapter

_LAYER = "channels_redis.core.RedisChannelLayer"


class ChannelsRedis(Adapter):
    versions = ("3", "5")
    classes = (_LAYER,)

    def in_child(self) -> None:
        self.each(_LAYER, _rename)


def _rename(layer: Any) -> None:
    layer.client_prefix = uuid4().hex
    layer.receive_buffer.clear()
