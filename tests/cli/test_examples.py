"""The deployment examples pass their own tools, and refork takes the flags that they give it."""

import http.client
import json
import re
import shlex
import ssl

import yaml

from cli.project import RACK_APP, SMALL, WSGI_APP
from support import CACHE, ROOT, Client, Daemon, binary, free_port, wait_until

EXAMPLES = ROOT / "examples"

ECHO = """\
import json

def app(environ, start_response):
    start_response("200 OK", [])
    return [json.dumps({k: v for k, v in environ.items() if isinstance(v, str)}).encode()]
"""


def adapt(example, changes):
    text = (EXAMPLES / example).read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def test_the_systemd_units_are_valid(project):
    paths = {"/usr/local/bin/refork": binary(), "/srv/shop/current": project.directory}
    service = adapt("systemd/shop.service", paths)
    socket = adapt("systemd/shop.socket", {})
    project.write({"shop.service": service, "shop.socket": socket, "app.py": WSGI_APP})
    result = project.run("systemd-analyze", "verify", "./shop.service", "./shop.socket")
    assert "shop." not in result.stderr

    (project.directory / "shop.socket").unlink()
    assert "shop." not in project.run("systemd-analyze", "verify", "./shop.service").stderr

    (start,) = (line for line in service.splitlines() if line.startswith("ExecStart="))
    project.refork("config", "--check", *shlex.split(start)[2:], cwd="/")


def test_the_kubernetes_manifest_is_valid(project):
    manifest = EXAMPLES / "kubernetes/shop.yml"
    project.run(CACHE / "venv/bin/kubernetes-validate", "--strict", manifest)

    deployment, _ = yaml.safe_load_all(manifest.read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    project.write({"app.py": WSGI_APP})
    assert "8 workers" in project.refork("config", "--check", *container["args"]).stdout


def test_nginx_passes_on_the_scheme_and_not_the_clients_own_claims(project):
    project.write({"app.py": ECHO})
    project.start(binary(), "serve", *SMALL)
    port, here = free_port(), project.directory
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem")
    project.run(
        "openssl", "req", "-x509", *key, "-subj", "/CN=localhost", "-out", "certificate.pem"
    )
    site = adapt(
        "nginx/shop.conf",
        {
            "127.0.0.1:8080": project.status()["listen"][0],
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/ssl/shop": here,
            "/srv/shop/current": here,
        },
    )
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path temp;" for kind in kinds)
    main = "daemon off; master_process off; pid nginx.pid; events {}"
    project.write({"nginx.conf": f"{main} http {{ access_log off; {paths}\n{site} }}"})
    command = ["/usr/sbin/nginx", "-p", here, "-c", "nginx.conf", "-e", "stderr"]
    with Daemon(command, here / "nginx.log") as nginx:
        wait_until(lambda: nginx.require_running() or (here / "nginx.pid").exists(), "nginx")
        trust = ssl.create_default_context(cafile=here / "certificate.pem")
        client = http.client.HTTPSConnection("localhost", port, context=trust)
        claims = {"X-Forwarded-For": "203.0.113.7", "X-Forwarded-Host": "other.example"}
        client.request("GET", "/orders", headers=claims)
        environ = json.load(client.getresponse())
        client.close()
    assert (environ["wsgi.url_scheme"], environ["REMOTE_ADDR"]) == ("https", "127.0.0.1")
    assert "other.example" not in environ.values()


def test_the_alerts_and_the_dashboard_pass_promtool_and_use_metrics_that_exist(project):
    promtool, alerts = CACHE / "prometheus/usr/bin/promtool", EXAMPLES / "prometheus/alerts.yml"
    panels = json.loads((EXAMPLES / "grafana/refork.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [
        {"record": f"panel{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(queries)
    ]
    panel_rules = yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]})
    project.write({"panels.yml": panel_rules, "app.py": WSGI_APP})
    project.run(promtool, "check", "rules", alerts, "panels.yml")

    project.start(binary(), "serve", *SMALL, "--metrics-listen", "127.0.0.1:0")
    for _ in range(10):
        project.get()
    used = set(re.findall(r"refork_\w+", alerts.read_text() + panel_rules))
    with Client(project.status()["metrics_listen"]) as client:
        served = set(re.findall(r"^refork_\w+", client.get("/metrics").text, re.M))
    assert used
    assert used <= served


def test_the_heroku_and_kamal_configs_serve_an_app_that_is_behind_their_proxies(project):
    for recipe in ("heroku", "kamal"):
        config = (EXAMPLES / recipe / "refork.yml").read_text()
        project.write({"refork.yml": config, "app.py": ECHO, "public/robots.txt": "robots"})
        project.start(binary(), "serve", *SMALL)
        with Client(project.status()["listen"][0]) as client:
            assert (
                client.get("/", {"X-Forwarded-Proto": "https"}).json()["wsgi.url_scheme"] == "https"
            )
        assert project.get("/robots.txt") == "robots"
        project.refork("stop")


def test_the_compose_file_is_valid_and_its_health_check_passes(project):
    project.env["SECRET_KEY_BASE"] = "secret"
    compose = CACHE / "compose/bin/docker-compose"
    parsed = project.run(compose, "--file", EXAMPLES / "compose/compose.yml", "config").stdout
    web = yaml.safe_load(parsed.replace("9394", str(free_port())))["services"]["web"]
    project.write({"config.ru": RACK_APP})
    assert project.run(*web["healthcheck"]["test"][1:], check=False).returncode != 0
    project.start(binary(), *web["command"][3:], "--listen", "127.0.0.1:0")
    project.run(*web["healthcheck"]["test"][1:])
