"""One run of a real Prometheus, in order: all is well, the faults come together, and they are mended."""

import contextlib
import re
import string

import pytest

from tests.monitoring import chart, runbook
from tests.monitoring.faults import FAULTS, orders
from tests.support.processes import wait_until

PATIENCE = 120
# It takes the operator's series away, which other alerts need.
ALONE = "StatecarOperatorDown"
TOGETHER = [alert for alert in FAULTS if alert != ALONE]
EVERYTHING = {"namespace": ".*", "app": ".*", "store": ".*"}
LEDGER = {"namespace": "bank", "app_id": "ledger"}
# For each panel, labels of a series that must rise above zero.
SHOWN = {
    "Calls": LEDGER | {"component": "down"},
    "Calls by operation": {"operation": "set"},
    "Errors": orders("down") | {"reason": "STORE_UNAVAILABLE"},
    "Callers' mistakes": orders("calm"),
    "Latency, median": orders("calm"),
    "Latency, 99th percentile": orders("slow"),
    "Slow calls": orders("slow"),
    "Conflicts": orders("calm"),
    "Retries": orders("down"),
    "Refusals": orders("crowded") | {"reason": "overload"},
    "Sidecars that cannot use a store": orders("down"),
    "Sidecars on an older definition": orders("edited"),
    "Memory": LEDGER,
    "Memory budget in use": {"app_id": "orders"},
    "Shares of the budget in use": orders("crowded"),
    "Watches": orders("crowded"),
    "Values read by queries": orders("calm"),
    "Queries that scan": orders("calm"),
    "Indexes by phase": orders("calm") | {"phase": "Ready"},
    "Indexes that are blocked": LEDGER | {"index": "total"},
    "Moves by phase": orders("moving") | {"phase": "Blocked"},
    "Keys of moves": orders("moving"),
    "Connected sidecars": {"pod": "statecar-0"},
    "Components by Ready": {"ready": "False"},
    "Admission, 99th percentile": {"resource": "pods"},
    "Pods refused": {},
    "Updates sent to sidecars": {},
    "Streams refused": {},
    "Certificate life left": {},
    "Watch silence": {"pod": "statecar-0"},
    "Components that are not Ready": {"namespace": "shop", "name": "edited"},
    "Stores that apps have lost": {"namespace": "shop", "app_id": "orders", "name": "lost"},
}


def filled_in(query, **chosen):
    """As Grafana does it. Its rate interval is four scrapes."""
    return string.Template(query).substitute(EVERYTHING | chosen, __rate_interval="4m")


def team_of(labels):
    return {
        label: labels[label] for label in labels.keys() - {"__name__", "alertname", "alertstate", "severity"}
    }


def wait_for_quiet(prometheus):
    """Not even pending."""
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not prometheus.alerts(), PATIENCE)
        return
    pytest.fail(f"these do not end: {[alert['labels'] for alert in prometheus.alerts()]}")


def check_it_fires(alert, prometheus, fleet, folder):
    teams = FAULTS[alert].teams

    def firing():
        mine = [each for each in prometheus.alerts() if each["labels"]["alertname"] == alert]
        found = [each for each in mine if each["state"] == "firing" and team_of(each["labels"]) in teams]
        return len(found) == len(teams) and found

    for each in wait_until(firing, PATIENCE, f"{alert} firing for {teams}"):
        team, summary = team_of(each["labels"]), each["annotations"]["summary"]
        assert not re.search(r"<no value>|error expanding| /|/ |  ", summary)
        for line in runbook.commands_in(runbook.entries()[alert]):
            runbook.try_command(line, team, fleet.apps[team.get("app_id", "orders")], folder)


def test_each_sidecar_and_the_operator_is_scraped_once(prometheus):
    def targets():
        found = prometheus.now('up{job!="dapr-sidecars"} == 1')
        return len(found) >= 4 and found

    scraped = [
        (each["namespace"], each["pod"], each["container"], each.get("app_id"))
        for each in wait_until(targets, PATIENCE, "four targets being up")
    ]
    assert sorted(scraped) == [
        ("bank", "ledger-0", "statecar", "ledger"),
        ("shop", "orders-0", "daprd", "orders"),
        ("shop", "search-0", "daprd", "search"),
        (chart.HOME, "statecar-0", "operator", None),
    ]
    assert len(prometheus.ask("targets")["activeTargets"]) == len(scraped) + 1  # and Dapr's own job
    assert not [label for label in prometheus.ask("labels") if label.startswith("exported_")]


def test_nothing_is_pending_while_all_is_well(prometheus):
    wait_until(lambda: prometheus.now("rate(statecar_conflicts_total[5m]) > 0"), PATIENCE, "traffic")
    wait_until(lambda: prometheus.now('statecar_errors_total{component="", fault="timeout"} > 1'), PATIENCE)
    wait_for_quiet(prometheus)
    rules = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(FAULTS, "ok")


class TestWithTheFaults:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def _faults(fleet, prometheus):
        with contextlib.ExitStack() as faults:
            for alert in TOGETHER:
                faults.enter_context(FAULTS[alert].cause(fleet))
            yield

    @pytest.mark.parametrize("alert", TOGETHER)
    def test_the_alert_fires_and_its_commands_work(self, alert, prometheus, fleet, tmp_path):
        check_it_fires(alert, prometheus, fleet, tmp_path)


def test_every_alert_ends_once_its_fault_is_mended(prometheus):
    wait_for_quiet(prometheus)


def test_the_operators_absence_is_reported(prometheus, fleet, tmp_path):
    with FAULTS[ALONE].cause(fleet):
        check_it_fires(ALONE, prometheus, fleet, tmp_path)
    wait_for_quiet(prometheus)


def test_no_alert_ever_fired_but_for_its_own_fault(prometheus):
    fired = [labels for labels, _ in prometheus.graph('ALERTS{alertstate="firing"}')]
    assert {labels["alertname"] for labels in fired} == FAULTS.keys()
    assert [labels for labels in fired if team_of(labels) not in FAULTS[labels["alertname"]].teams] == []


def test_each_panel_has_a_case():
    assert chart.panels().keys() == SHOWN.keys()


@pytest.mark.parametrize("title", SHOWN)
def test_the_panel_shows_what_happened_and_nothing_of_daprds(title, prometheus):
    def shows(query):
        drawn = prometheus.graph(query)
        risen = [labels for labels, values in drawn if any(value > 0 for value in values)]
        return any(SHOWN[title].items() <= labels.items() for labels in risen) and drawn

    assert prometheus.now('dapr_component_state_count{component="of-daprd"}')
    for target in chart.panels()[title]["targets"]:
        drawn = wait_until(
            lambda target=target: shows(filled_in(target["expr"])), PATIENCE, "a series rising"
        )
        assert not [labels for labels, _ in drawn if "of-daprd" in labels.values()]
        legend = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
        assert legend == {label for labels, _ in drawn for label in labels}


@pytest.mark.parametrize("variable", EVERYTHING)
def test_a_choice_narrows_every_panel_of_the_sidecars(variable, prometheus):
    [dashboard] = [each for each in chart.dashboards() if each["uid"] == "statecar-sidecars"]
    whole_sidecar = {"Memory", "Memory budget in use"} if variable == "store" else set()
    unmoved = {
        panel["title"]
        for panel in dashboard["panels"]
        for target in panel.get("targets", ())
        if prometheus.graph(filled_in(target["expr"], **{variable: "another"}))
    }
    assert unmoved == whole_sidecar


def test_the_menus_offer_what_lies_within_the_earlier_choices(prometheus):
    def offered(query):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        return prometheus.ask(f"label/{label}/values", **{"match[]": filled_in(selector, namespace="bank")})

    menus = [each for dashboard in chart.dashboards() for each in dashboard["templating"]["list"]]
    assert {menu["name"]: offered(menu["query"]) for menu in menus if menu["type"] == "query"} == {
        "namespace": ["bank", "shop"],
        "app": ["ledger"],
        "store": ["down", "indexed"],
    }
