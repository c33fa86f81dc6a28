"""A chat room on Django and Channels, whose messages cross processes by way of Redis."""

import os

import django
import redis.asyncio
from asgiref.sync import async_to_sync
from channels.generic.websocket import AsyncWebsocketConsumer
from channels.layers import get_channel_layer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.db import models
from django.http import HttpResponse
from django.urls import path

# Waiting for a message must not run into redis-py's own time limit.
REDIS = {"address": os.environ["REDIS_URL"], "socket_timeout": None}
settings.configure(
    ROOT_URLCONF=__name__,
    SECRET_KEY="for tests only",
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            **dict.fromkeys(("NAME", "USER"), "postgres"),
            "HOST": "127.0.0.1",
            "PORT": os.environ["DATABASE_PORT"],
        }
    },
    CHANNEL_LAYERS={
        "default": {
            "BACKEND": "channels_redis.core.RedisChannelLayer",
            "CONFIG": {"hosts": [REDIS], "capacity": 10_000},
        }
    },
)
django.setup()
COUNTERS = redis.asyncio.from_url(REDIS["address"])


class Line(models.Model):
    text = models.TextField()

    class Meta:
        app_label = "chat"


class Room(AsyncWebsocketConsumer):
    groups = ("room",)

    async def __call__(self, *arguments):
        await super().__call__(*arguments)
        await COUNTERS.incr("left")

    async def receive(self, text_data):
        await Line.objects.acreate(text=text_data)
        await self.channel_layer.group_send("room", {"type": "said", "text": text_data})

    async def said(self, event):
        await self.send(event["text"])


def say(_request, text):
    Line.objects.create(text=text)
    async_to_sync(get_channel_layer().group_send)("room", {"type": "said", "text": text})
    return HttpResponse(text)


async def history(_request, text):
    return HttpResponse(await Line.objects.filter(text=text).acount())


async def left(_request):
    return HttpResponse(await COUNTERS.get("left") or 0)


urlpatterns = [path("left", left), path("say/<text>", say), path("history/<text>", history)]
sockets = URLRouter([path("room", Room.as_asgi())])
application = ProtocolTypeRouter({"http": get_asgi_application(), "websocket": sockets})
