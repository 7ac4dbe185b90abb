"""`evaluate`'s two pages, read back as a browser would parse them."""

from fnmatch import fnmatch
from html.parser import HTMLParser

import numpy as np
import pytest
from msgspec.structs import replace

from slotwise_runtime.evaluation import runner
from slotwise_runtime.evaluation.statistics import DelayCounts
from slotwise_runtime.policies import registry
from slotwise_runtime.policies.uplink.rollout import iter_outcomes
from slotwise_runtime.reports.charts import render_plot_files
from slotwise_runtime.reports.comparison import evaluate_with_report
from slotwise_runtime.reports.delays import Delays
from slotwise_runtime.reports.downlink import PLOT_NAMES
from slotwise_runtime.reports.downlink_qos import compute_delay_tail
from slotwise_runtime.reports.uplink import STATES, simulate_slot_states
from slotwise_runtime.rng import Seed
from slotwise_runtime.scenario.load import load_scenario
from slotwise_runtime.scenario.schema import UplinkDeviceConfig, UplinkScenario

NAMES = ("<b>x</b>&amp;", r"$a_{1$ \frac$", "_机器人")
SAMPLING = {"episodes": 3, "slots": 60, "seed": 4}
# Three packets every fourth slot, of which `edf` sends a, then c, while b expires.
OVERLOADED = UplinkScenario(
    "t", 1, 8, (UplinkDeviceConfig("a", 4, 1), UplinkDeviceConfig("b", 4, 1), UplinkDeviceConfig("c", 4, 4))
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.labels, self.rows = [], [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for key, value in attrs if key.endswith(("href", "src"))]
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        if data.strip() and self.tags[-1] == "text":
            self.labels.append(data)
        elif data.strip() and self.tags[-1] == "td":
            self.rows[-1].append(data)


def load_with_special_names(name):
    scenario = load_scenario(name)
    return replace(
        scenario, devices=tuple(replace(d, name=n) for d, n in zip(scenario.devices, NAMES, strict=True))
    )


def assert_self_contained_with_names_as_text(page):
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert not {"script", "link", "b"} & set(page.tags)
    assert set(NAMES) <= set(page.labels)
    assert set(NAMES) <= {text for row in page.rows for text in row}


def test_one_model_gets_its_front_the_baselines_and_the_heuristic():
    scenario = load_with_special_names("cell-3")
    results, (html, plots) = evaluate_with_report(scenario, [None], [0.25], **SAMPLING)
    assert [plot.name for plot in plots] == [*PLOT_NAMES[:4], "delay-distribution-1", "share"]
    assert [*render_plot_files(plots[1])] == ["front-close-up.pdf", "front-close-up.svg"]
    assert results == runner.evaluate(scenario, [None], [0.25], **SAMPLING)
    page = Page(html)
    assert_self_contained_with_names_as_text(page)
    assert {"moq", "hand rule", *registry.BASELINES["downlink"], "W = 0", "W = 1"} <= set(page.labels)
    front = {row[1]: row[2] for row in page.rows if row[:1] == ["moq"] and row[2] not in NAMES}
    assert len(front) == 12
    assert front["0.250"].startswith(f"{results[0].figures['throughput_mbps']:.2f} ±")


def test_a_cell_with_budgets_gets_the_late_packets_and_a_delay_panel_for_each_budget(monkeypatch):
    monkeypatch.setattr("slotwise_runtime.policies.registry.tune_rule", lambda *_: (1.0,))
    results, (html, plots) = evaluate_with_report(load_scenario("nr-mixed-16"), [None], [0.5], **SAMPLING)
    assert all(any(fnmatch(plot.name, pattern) for pattern in PLOT_NAMES) for plot in plots)
    assert {"late-packets", "delay-distribution-2"} <= {plot.name for plot in plots}
    labels = set(Page(html).labels)
    assert {"m-lwdf", "exp-rule", "srsran-qos", "devices with a budget of 20 ms"} <= labels
    assert "hand rule" not in html
    delay_slots, shares = compute_delay_tail(results[0].delays, [*range(16)])
    assert delay_slots[shares <= 0.5][0] == results[0].figures["delay_ms_p50"]


def test_a_delay_tail_levels_off_at_the_share_lost():
    delays = DelayCounts(np.array([[0, 60, 0, 30], [0, 0, 7, 0]]), np.array([10.0, 5.0]))
    delay_slots, shares = compute_delay_tail(delays, [0])
    tail = dict(zip(delay_slots.tolist(), shares.tolist(), strict=True))
    assert tail == pytest.approx({1: 0.4, 3: 0.1}, abs=0.01)


def test_the_uplink_page_has_every_rule_and_says_why_one_is_left_out():
    periods = dict(zip(NAMES, (37, 41, 43), strict=True))
    scenario = UplinkScenario(
        "t", 1, 200, tuple(UplinkDeviceConfig(name, period, 2) for name, period in periods.items())
    )
    results, (html, _) = evaluate_with_report(scenario, ["edf", "round-robin", "edf"], [0.5], **SAMPLING)
    assert results == runner.evaluate(scenario, ["edf", "round-robin", "edf"], **SAMPLING)
    page = Page(html)
    assert_self_contained_with_names_as_text(page)
    assert {"grant-free", "belief", "delay / deadline", "collided"} <= set(page.labels)
    assert page.tags.count("image") == 4
    assert "tdma cannot serve this table" in html


def test_delays_of_a_known_schedule():
    delays = Delays(OVERLOADED.devices)
    delays.add(
        iter_outcomes(
            runner.create_sender(registry.create_policy("edf", OVERLOADED), OVERLOADED, Seed(0), 2), 8
        )
    )
    np.testing.assert_equal(delays.compute_mean_slots(), [1, np.nan, 2])
    np.testing.assert_equal(delays.get_max_slots(), [1, np.nan, 2])
    np.testing.assert_allclose(delays.compute_cdf()[[49, 50, 99, 100]], [0, 1 / 3, 1 / 3, 2 / 3])


def test_the_timeline_of_a_known_schedule():
    states = np.array([*STATES])[
        simulate_slot_states(registry.create_policy("edf", OVERLOADED), OVERLOADED, 0, 2)
    ]
    assert states.tolist() == [["delivered", "empty"], ["expired unsent", "empty"], ["waiting", "delivered"]]
