"""Clients of memcached, S3, Redis and MongoDB."""

import pytest

from ruby_libraries.library_app import (
    DEBIAN_12,
    DEBIAN_13,
    DEBIAN_14,
    ask_every_worker,
    call,
    evaluate,
    refused_findings,
    start,
    use_through_generations,
)
from support import wait_until
from support.mocks.s3 import S3
from support.steps import promote

RELEASES = (DEBIAN_12, DEBIAN_13, DEBIAN_14)

DALLI = """
require "dalli"
require "connection_pool"
CACHE = Dalli::Client.new(ENV["ADDRESS"])
POOL = ConnectionPool.new { Dalli::Client.new(ENV["ADDRESS"], threadsafe: false) }
CACHE.get("while booting")
def ask(word) = CACHE.set(word, word) && POOL.with { _1.get_multi(word, "missing")[word] }
"""


@pytest.mark.parametrize("runtime", RELEASES, ids=str)
def test_dalli(serve, memcached, runtime):
    server = start(serve, runtime, DALLI, {"threads": 3}, ADDRESS=memcached.address)
    assert use_through_generations(server) == int(memcached.stats()["cmd_set"])


def test_dalli_keeps_a_connection_between_another_threads_quiet_commands(serve, memcached):
    code = """
        require "dalli"
        CACHE = Dalli::Client.new(ENV["ADDRESS"])
        GATE = Queue.new
        def ask(word) = CACHE.quiet { CACHE.set(word, word); File.write("arrived", ""); GATE.pop }
    """
    server = start(serve, DEBIAN_13, code, {"workers": 1}, ADDRESS=memcached.address)
    call(server, "/background?word")
    wait_until((server.directory / "arrived").exists, "the thread's first command")
    assert str(memcached.port) in refused_findings(server)
    evaluate(server, "GATE << :open")
    wait_until((server.directory / "answer").exists, "the thread to finish")
    assert evaluate(server, 'CACHE.get("word")') == "word"


def test_an_adapter_leaves_a_version_that_it_does_not_know_alone(serve, memcached):
    code = """
        require "dalli"
        Dalli.send(:remove_const, :VERSION)
        Dalli::VERSION = "99.0.0"
        CACHE = Dalli::Client.new(ENV["ADDRESS"])
    """
    server = start(serve, DEBIAN_12, code, {"workers": 1}, ADDRESS=memcached.address)
    evaluate(server, 'CACHE.get("word")')
    assert str(memcached.port) in refused_findings(server)


def test_active_supports_mem_cache_store(serve, memcached):
    code = """
        require "active_support/all"
        CACHE = ActiveSupport::Cache.lookup_store(:mem_cache_store, ENV["ADDRESS"], pool_size: 3)
        def ask(word) = CACHE.write(word, word) && CACHE.read(word)
    """
    server = start(serve, DEBIAN_12, code, {"threads": 3}, ADDRESS=memcached.address)
    assert use_through_generations(server) == int(memcached.stats()["cmd_set"])


@pytest.mark.parametrize("runtime", RELEASES, ids=str)
def test_the_aws_sdk(serve, runtime):
    code = """
        require "aws-sdk-s3"
        S3 = Aws::S3::Client.new(endpoint: ENV["URL"], force_path_style: true, region: "us-east-1",
                                 access_key_id: "id", secret_access_key: "secret", retry_limit: 0)
        def ask(key)
          S3.put_object(bucket: "shop", key:, body: "<#{key}>")
          S3.get_object(bucket: "shop", key:, range: "bytes=1-#{key.size}").body.read
        end
    """
    with S3() as s3:
        server = start(serve, runtime, code, {"threads": 3}, URL=s3.url)
        assert use_through_generations(server, 1) == len(s3.objects)


@pytest.mark.parametrize("runtime", [DEBIAN_12, DEBIAN_14], ids=str)
def test_sidekiqs_client(serve, redis, runtime):
    code = """
        require "sidekiq"
        JOB = { "class" => "Job", "queue" => ENV["QUEUE"] }
        def ask(word) = Sidekiq::Client.push(JOB.merge("args" => [word])) && word
    """
    server = start(serve, runtime, code, {"threads": 3}, REDIS_URL=redis.url, QUEUE=runtime)
    assert use_through_generations(server, 1) == int(redis.query("llen", f"queue:{runtime}"))


MONGO = """
require "mongo"
require "securerandom"
Mongo::Logger.logger.level = Logger::WARN
def client = $client ||= Mongo::Client.new(ENV["URL"], database: "shop")
def words = $words ||= client.use("other")[COLLECTION]
COLLECTION = SecureRandom.hex
def ask(word) = words.insert_one(word:) && words.find(word:).first["word"]
words.find.first if ENV["CONNECT"] == "while booting"
"""
MONGO_DRIVERS = (DEBIAN_12, DEBIAN_14)
MONITORS = "Thread.list.count { |each| each.inspect.match?(%r{/monitor.rb|/background_thread}) }"


@pytest.mark.parametrize("when", ["while booting", "at first use"])
@pytest.mark.parametrize("runtime", MONGO_DRIVERS, ids=str)
def test_mongo(serve, mongodb, runtime, when):
    server = start(serve, runtime, MONGO, URL=mongodb.url, CONNECT=when)
    asked = use_through_generations(server)
    assert evaluate(server, "words.find.to_a.size") == str(asked)
    assert int(evaluate(server, MONITORS)) > 0
    assert evaluate(server, "words.client.cluster.equal?(client.cluster)") == "true"
    assert "PID change" not in server.output()


@pytest.mark.parametrize("runtime", MONGO_DRIVERS, ids=str)
def test_a_fork_shares_no_mongo_session_with_its_parent(serve, mongodb, runtime):
    server = start(serve, runtime, MONGO, {"workers": 1}, URL=mongodb.url)
    session = """
        session = client.start_session
        session.session_id.values[0].data.unpack1("H*").tap { session.end_session }
    """
    ask_every_worker(server)
    parents = evaluate(server, session)
    assert evaluate(server, session) == parents
    promote(server)
    assert evaluate(server, session) != parents
