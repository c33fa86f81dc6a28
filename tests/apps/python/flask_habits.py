"""What Flask apps do under gunicorn, beyond PEP 3333."""

import io
import os
import socket
from pathlib import Path

import flask
import flask_sock
import simple_websocket

socket.setdefaulttimeout(0.05)
application = flask.Flask(__name__)
sockets = flask_sock.Sock(application)


@application.get("/")
def pid():
    return {"pid": os.getpid()}


@application.get("/file")
def file():
    return flask.send_file(Path("sparse").resolve())


class Unseekable:
    def __init__(self, content):
        self.read = io.BytesIO(content).read


@application.get("/unseekable")
def unseekable():
    response = flask.send_file(Unseekable(b"0123456789"), "text/plain", conditional=False)
    return response.make_conditional(flask.request, accept_ranges=True, complete_length=10)


@sockets.route("/echo")
def echo(link):
    while (text := link.receive()) != "bye":
        if text == "fail":
            raise RuntimeError("planted failure")
        link.send(f"{os.getpid()} {text}")


@application.route("/bare", websocket=True)
def bare():
    link = simple_websocket.Server.accept(flask.request.environ, ping_interval=30)
    link.send(f"{os.getpid()} {link.receive()}")
    link.close()
    return "not for the client"
