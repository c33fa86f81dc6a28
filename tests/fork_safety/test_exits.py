"""What an exit waits for, and what its handlers may remove, in both languages."""

import pytest

from support import runtimes
from support.steps import open_gate, promote, stop

RACK = """
%s
run ->(_env) { handle; [200, {}, ["ok"]] }
"""
WSGI = """
%s
def application(environ, start_response):
    handle()
    start_response("200 OK", [])
    return [b"ok"]
"""
MAILER = {
    "ruby": """
JOBS = Queue.new
def handle
  $mailer ||= Thread.new do
    while (job = JOBS.pop)
      sleep 0.01 until File.exist?("gate.mail")
      File.write("mails", job, mode: "a")
    end
  end
  3.times { JOBS << "." }
end
""",
    "python": """
import os, queue, threading, time
jobs = queue.Queue()
def work():
    while job := jobs.get():
        while not os.path.exists("gate.mail"):
            time.sleep(0.01)
        with open("mails", "a") as file:
            file.write(job)
def handle():
    threading.Thread(target=work, daemon=True).start()
    for _ in range(3):
        jobs.put(".")
""",
}
REMOVER = {
    "ruby": """
at_exit do
  File.write("own", "")
  system("rm -rf 'old tree' own")
  `rm -f old-*`
  Process.wait(spawn("/bin/rm", "listed"))
end
def handle; end
""",
    "python": """
import atexit, os, subprocess
@atexit.register
def clean_up():
    open("own", "w").close()
    os.system("rm -rf 'old tree' own")
    subprocess.run("rm -f old-*", shell=True, check=True)
    subprocess.run(["/bin/rm", "listed"], check=True)
def handle(): ...
""",
}
OLD = ("old tree/leaf", "old-1", "listed")
language = pytest.mark.parametrize("language", ["ruby", "python"])


def start(serve, language, code, files=()):
    app, name, frame, runtime = {
        "ruby": ("config.ru", "config.ru", RACK, runtimes.RUBY),
        "python": ("app", "app.py", WSGI, runtimes.PYTHON),
    }[language]
    files = {name: frame % code[language], **dict.fromkeys(files, "")}
    return serve(app, {"workers": 1}, runtime=runtime, files=files)


@language
def test_a_thread_with_a_queue_of_work_outlasts_the_grace_of_other_threads(serve, language):
    server = start(serve, language, MAILER)
    (worker,) = server.worker_pids()
    server.get("/")
    server.command("reload")
    past_the_grace = server.status()["uptime_seconds"] + 6
    server.wait_until(lambda status: status["uptime_seconds"] > past_the_grace)
    open_gate(server, "mail")
    server.wait_for_event("worker_exit", pid=worker)
    assert (server.directory / "mails").read_text() == "..."


@language
def test_an_exit_handlers_rm_leaves_what_other_workers_use_until_the_stop(serve, language):
    server = start(serve, language, REMOVER, OLD)
    (worker,) = server.worker_pids()
    promote(server)
    server.wait_for_event("worker_exit", pid=worker)
    assert all((server.directory / name).exists() for name in OLD)
    stop(server)
    assert not any((server.directory / name).exists() for name in (*OLD, "own"))
