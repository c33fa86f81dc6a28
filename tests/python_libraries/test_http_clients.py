"""Clients that keep HTTP connections, against servers on loopback."""

import json

import pytest

from python_libraries.library_app import ask, refork_under_load, refuse_promotion, start
from support import wait_until
from support.mocks.base import Mock, Reply
from support.mocks.http import Echo
from support.mocks.s3 import S3


@pytest.mark.parametrize("threads", [1, 3])
def test_httpx(threads):
    source = """
        import httpx

        client = httpx.Client(base_url=os.environ["API"], trust_env=False)

        def handle(token):
            return client.post("/", content=token).json()["body"]
    """
    with Echo() as api, start(source, {"threads": threads}, API=api.url) as server:
        assert refork_under_load(server) == len(api.requests)


def test_an_httpx_connection_in_use_is_left_alone():
    source = """
        import httpx
        from concurrent.futures import ThreadPoolExecutor

        client = httpx.Client(base_url=os.environ["API"], trust_env=False, timeout=60)
        calls = []

        def handle(token):
            if token == "begin":
                return calls.append(ThreadPoolExecutor(1).submit(client.get, "/held"))
            return calls[0].result().status_code
    """
    with Echo() as api, start(source, {"workers": 1}, API=api.url) as server:
        ask(server, "begin")
        wait_until(lambda: api.requests, "the call to begin")
        refuse_promotion(server)
        api.release()
        assert ask(server, "end") == "200"


def test_boto3():
    source = """
        import boto3
        from botocore.config import Config

        s3 = boto3.client(
            "s3", "us-east-1", endpoint_url=os.environ["S3"],
            aws_access_key_id="test", aws_secret_access_key="test",
            config=Config(s3={"addressing_style": "path"}, proxies={}),
        )

        def handle(token):
            s3.put_object(Bucket="files", Key=token, Body=token)
            return s3.get_object(Bucket="files", Key=token)["Body"].read().decode()
    """
    with S3() as s3, start(source, S3=s3.url, AWS_EC2_METADATA_DISABLED="true") as server:
        assert refork_under_load(server) == len(s3.objects)


class Elasticsearch(Mock):
    def answer(self, request):
        document = json.dumps({"_id": request.path.rpartition("/")[2]}).encode()
        headers = {"Content-Type": "application/json", "X-Elastic-Product": "Elasticsearch"}
        return Reply(200, document, headers)


def test_elasticsearch():
    source = """
        from elasticsearch import Elasticsearch

        search = Elasticsearch(os.environ["SEARCH"])

        def handle(token):
            return search.get(index="things", id=token)["_id"]
    """
    with Elasticsearch() as search, start(source, SEARCH=search.url) as server:
        assert refork_under_load(server) >= 60
