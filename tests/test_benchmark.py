"""The benchmark's arithmetic. Nothing here measures refork."""

import asyncio
import collections
import dataclasses
import itertools
import time
from xml.etree import ElementTree

from benchmark import chart, contenders, headlines, page, runner, tables, traffic
from benchmark.results import Result, Results
from benchmark.scenarios import SCENARIOS
from benchmark.traffic import Page, Sample


def test_a_stall_of_the_generator_counts_against_every_request_due_during_it():
    async def measure():
        async with traffic.slow_upstream(seconds=0) as port:
            asyncio.get_running_loop().call_soon(time.sleep, 1)
            return await traffic.open_loop(port, itertools.repeat(Page("/")), 200, 0.5, seed=1)

    samples = asyncio.run(measure())
    assert 70 < len(samples) < 130
    assert all(sample.status == 200 and sample.ms >= 490 for sample in samples)


def test_percentiles_are_by_nearest_rank():
    samples = [Sample(0, "/", ms, 200) for ms in range(200, 0, -1)]
    assert [traffic.percentile(samples, rank) for rank in (50, 99, 100)] == [100, 198, 200]


def test_reports_give_medians_ranges_ratios_and_every_failure():
    rounds = {"unicorn": [800, 1000, 900], "refork": [450, 400, 700]}
    runs = [
        Result("busy", "redmine5", name, name == "refork", n, 25, {"pss": pss, "failed": n // 2})
        for name, values in rounds.items()
        for n, pss in enumerate(values)
    ]
    lines = tables.markdown(Results("a machine", runs)).splitlines()
    assert lines[-3:] == [
        "| refork | 450 (400 to 700) | 1 |",
        "| unicorn | 900 (800 to 1,000) | 1 |",
        "| *refork ÷ unicorn* | *0.50* |  |",
    ]
    for run in runs:
        run.figures.update(pss_peak=run.figures["pss"], throughput_late=30)
    peaks = [dataclasses.replace(run, scenario="workers") for run in runs]
    assert "450" in ElementTree.fromstring(chart.svg(Results("a machine", peaks))).itertext()


def test_new_results_replace_only_their_own_tables_in_the_manual():
    def measured(machine, scenario, pss):
        return Results(machine, [Result(scenario, "redmine6", "refork", True, 1, 9, {"pss": pss})])

    text = "Before\n<!-- results -->\n<!-- end of results -->\nAfter\n"
    text = page.updated(text, measured("one machine", "warm", 111))
    text = page.updated(text, measured("another", "busy", 222))
    text = page.updated(text, measured("another", "busy", 333))
    lines = text.splitlines()
    assert (lines[0], lines[-1]) == ("Before", "After")
    assert "Measured on one machine; another." in lines
    assert [line for line in lines if "refork" in line] == ["| refork | 333 |", "| refork | 111 |"]


def test_the_readme_gets_ratios_with_the_losses_apart_and_only_from_three_rounds():
    ours = "refork, 8 workers"
    peak = headlines.Headline("", "", "peak", "blog", f"{ours}, reforks off", "pss_peak", ours)

    def measured(rounds, lines=(*headlines.HEADLINES, peak)):
        runs = {
            (each.scenario, each.app, name, name == each.ours, n): {each.figure: value}
            for each in lines
            for name, value in ((each.ours, 50), (each.peer, 100))
            for n in range(rounds)
        }
        return Results("a machine", [Result(*who, 9, figures) for who, figures in runs.items()])

    assert "workers redmine6 unicorn" in headlines.missing(measured(2))
    assert headlines.missing(measured(3, headlines.HEADLINES)) == "peak"
    assert not headlines.missing(measured(3))
    text = headlines.updated("A\n<!-- figures -->\nold\n<!-- end of figures -->\nZ\n", measured(3))
    wins, losses = text.split("Where it loses")
    assert "| Redmine 6's peak memory | Unicorn | 0.50 |" in wins
    assert "Hello world" not in wins
    assert "Rack | Puma | 0.50 |" in losses
    assert (text[0], text[-2], "old" in text) == ("A", "Z", False)


def test_each_server_goes_first_in_turn():
    servers = [contenders.Contender("refork"), *contenders.PEERS]
    rounds = collections.defaultdict(list)
    for case in runner.plan({"hello": SCENARIOS["hello"]}, ["hello-wsgi"], servers):
        rounds[case.round].append(case.server.name)
    assert [names[0] for names in rounds.values()] == ["refork", "gunicorn", "granian"]
    assert all(sorted(names) == sorted(rounds[1]) for names in rounds.values())


def test_a_variant_takes_config_keys_and_variables():
    made = contenders.variant("x", ["refork.after=[5,9]", "gc.out_of_band=off", "env.A=1", "B=2"])
    config = {"refork": {"after": [5, 9]}, "gc": {"out_of_band": "off"}, "env": {"A": "1"}}
    assert (made.config, made.env) == (config, {"B": "2"})
