"""Whichever proxy header Rack believes, it must come to the same scheme as the server."""

import itertools

import pytest

from support import runtimes

APP = """
run(lambda do |env|
  request = Rack::Request.new(env)
  [200, {}, [[env["rack.url_scheme"], request.scheme, request.ssl? ? "https" : "http"].join(" ")]]
end)
"""
CLAIMS = {
    "Forwarded": [
        "proto=http",
        "for=10.0.0.1;Proto=https",
        'proto="https", proto=http',
        "proto=wss",
    ],
    "X-Forwarded-Proto": ["http", "HTTPS", "https, http", "http,https", "ws", "other", ""],
    "X-Forwarded-Scheme": ["http", "https"],
    "X-Forwarded-Ssl": ["on", "off"],
}


@pytest.mark.parametrize("runtime", [runtimes.RUBY, runtimes.RUBY_RACK3], ids=str)
def test_rack_agrees_with_url_scheme_whatever_the_headers_say(serve, runtime):
    server = serve("config.ru", {"workers": 1}, runtime=runtime, files={"config.ru": APP})
    answers = {}
    with server.client() as client:
        for values in itertools.product(*([None, *values] for values in CLAIMS.values())):
            headers = {k: v for k, v in zip(CLAIMS, values, strict=True) if v is not None}
            answers[client.get("/", headers).text] = headers
    assert answers.keys() == {"http http http", "https https https"}, answers
