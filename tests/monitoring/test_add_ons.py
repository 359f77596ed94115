"""What can be told from the rendered chart alone."""

import re

import pytest
import yaml

from tests.monitoring import chart, runbook
from tests.monitoring.faults import FAULTS
from tests.monitoring.prometheus import sped_up


def test_the_add_ons_are_off_by_default():
    assert not {each["kind"] for each in chart.helm_template()} & {
        "PodMonitor",
        "PrometheusRule",
        "ConfigMap",
    }


def test_the_plain_rule_file_is_what_the_chart_installs():
    assert yaml.safe_load((chart.CHART / "files/alerts.yaml").read_text()) == chart.rule_file()


def test_each_alert_has_a_fault_and_a_runbook_entry_with_a_command():
    alerts, entries = chart.alerts_in(chart.rule_file()), runbook.entries()
    assert alerts.keys() == FAULTS.keys() == entries.keys()
    for name, rule in alerts.items():
        assert runbook.commands_in(entries[name]), name
        assert re.findall(r"For (\d+) minutes", entries[name]) in ([], [rule["for"].removesuffix("m")]), name


def test_the_runbooks_values_link_alerts_and_leave_one_out():
    page = (chart.ROOT / "docs/runbook.md").read_text()
    values = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    [resource] = [each for each in chart.helm_template(**values) if each["kind"] == "PrometheusRule"]
    alerts = chart.alerts_in(resource["spec"])
    assert resource["metadata"]["labels"]["release"] == "prometheus"
    assert FAULTS.keys() - alerts.keys() == {"StatecarCallsSlow"}
    link = alerts["StatecarStoreDown"]["annotations"]["runbook_url"]
    assert link == "https://wiki.example.com/statecar/runbook#statecarstoredown"


def test_leaving_out_an_unknown_alert_is_refused_by_name():
    with pytest.raises(pytest.fail.Exception, match="without has StoreDown, but"):
        chart.helm_template(prometheusRule={"enabled": True, "without": ["StoreDown", "StatecarCallsSlow"]})


def test_each_query_of_the_sidecars_names_their_job():
    """Otherwise daprd's series mix in, and a sidecar that Dapr's job scrapes too counts twice."""
    queries = [rule["expr"] for rule in chart.alerts_in(chart.rule_file()).values()]
    queries += [target["expr"] for panel in chart.panels().values() for target in panel["targets"]]
    selectors = re.findall(
        r"\b((?:statecar_(?!operator)|dapr_|process_|up\b)\w*)(\{[^}]*\})?", "\n".join(queries)
    )
    assert selectors
    assert [name for name, matchers in selectors if 'job=~".*statecar-sidecars"' not in matchers] == []


def test_every_duration_is_sped_up():
    assert sped_up("rate(x[5m] offset 1h)\nfor: 30s") == "rate(x[5000ms] offset 60000ms)\nfor: 500ms"
    assert not re.findall(r"\b\d+[smhdwy]\b", sped_up(yaml.safe_dump(chart.rule_file())))
