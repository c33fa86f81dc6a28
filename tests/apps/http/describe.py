"""Answers with the request's CGI variables, once the standard validator has accepted them."""

import json
from wsgiref.validate import validator


@validator
def app(environ, start_response):
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({name: value for name, value in environ.items() if name.isupper()}).encode()]
