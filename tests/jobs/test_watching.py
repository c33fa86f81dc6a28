"""A job process is never promoted, so nothing counts what it asks for."""

from jobs.job_steps import lines
from support import runtimes, wait_until

JOB = """
methods = [Process.method(:pid), Random.method(:urandom), Thread.main.method(:alive?)]
wrapped = [*methods, method(:rand)].count { _1.source_location&.first&.include?("refork") }
File.write("seen", "#{BOOTED} #{wrapped}\\n")
sleep
"""


def test_a_forked_ruby_job_calls_the_runtimes_own_methods(serve):
    files = {"config.ru": "BOOTED = true\nrun ->(_) { [200, {}, []] }\n", "job.rb": JOB}
    config = {"jobs": {"work": "ruby job.rb"}}
    server = serve("config.ru", config, runtime=runtimes.RUBY, files=files)
    assert wait_until(lambda: lines(server, "seen"), "the job to run") == ["true 0"]
