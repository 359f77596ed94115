"""A real Prometheus, set up from the chart's PodMonitors and rules. Its minutes last a second."""

import re
import time

import httpx
import yaml

from tests.support.install import conda_x86
from tests.support.processes import Server, free_port

SPEED_UP = 60
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_POD = "__meta_kubernetes_pod_"


def sped_up(text):
    """Shortens every duration in a query or a rule file."""
    return re.sub(
        r"(\[|\bfor: |\boffset )(\d+)([smh])\b",
        lambda found: f"{found[1]}{int(found[2]) * _SECONDS[found[3]] * 1000 // SPEED_UP}ms",
        text,
    )


def scrape_configs(monitor, api_server):
    """What the Prometheus Operator makes of a PodMonitor. A field that is not known here fails."""
    home, name = monitor["metadata"]["namespace"], monitor["metadata"]["name"]
    spec = dict(monitor["spec"])
    spaces = spec.pop("namespaceSelector", {"matchNames": [home]}).get("matchNames", [])
    selector, endpoints = spec.pop("selector")["matchLabels"], spec.pop("podMetricsEndpoints")
    assert not spec
    for number, endpoint in enumerate(map(dict, endpoints)):
        wanted = {"label_" + re.sub(r"\W", "_", label): value for label, value in selector.items()}
        wanted["container_port_name"] = endpoint.pop("port")
        copied = {
            "namespace": "__meta_kubernetes_namespace",
            "container": _POD + "container_name",
            "pod": _POD + "name",
        }
        yield {
            "job_name": f"podMonitor/{home}/{name}/{number}",
            "honor_labels": endpoint.pop("honorLabels", False),
            "kubernetes_sd_configs": [
                {"role": "pod", "api_server": api_server, "namespaces": {"names": spaces}}
            ],
            "relabel_configs": [
                *(
                    {"action": "keep", "source_labels": [_POD + at], "regex": is_}
                    for at, is_ in wanted.items()
                ),
                *({"source_labels": [source], "target_label": label} for label, source in copied.items()),
                {"target_label": "job", "replacement": f"{home}/{name}"},
                *map(_snake_case, endpoint.pop("relabelings", ())),
            ],
            "metric_relabel_configs": list(map(_snake_case, endpoint.pop("metricRelabelings", ()))),
        }
        assert not endpoint


def _snake_case(rule):
    return {re.sub("[A-Z]", r"_\g<0>", field).lower(): value for field, value in rule.items()}


class Prometheus(Server):
    def __init__(self, folder, jobs, rules):
        port = free_port()
        minute = f"{60_000 // SPEED_UP}ms"
        config = {
            "global": {"scrape_interval": minute, "scrape_timeout": minute, "evaluation_interval": minute},
            "rule_files": ["rules.yaml"],
            "scrape_configs": jobs,
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (folder / "rules.yaml").write_text(sped_up(yaml.safe_dump(rules)))
        self._http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self._began = time.time()
        command = [*conda_x86("prometheus", "2.34.0", "prometheus"), f"--web.listen-address=127.0.0.1:{port}"]
        super().__init__(command, port, folder, ready=lambda: self._http.get("/-/ready").is_success)

    def ask(self, route, **parameters):
        reply = self._http.get(f"/api/v1/{route}", params=parameters)
        assert reply.is_success, reply.text
        return reply.json()["data"]

    def now(self, query):
        """The labels of each series."""
        return [series["metric"] for series in self.ask("query", query=sped_up(query))["result"]]

    def graph(self, query):
        """Each series since the start, as its labels and values."""
        span = {"start": self._began, "end": time.time(), "step": 60 / SPEED_UP}
        return [
            (series["metric"], [float(value) for _, value in series["values"]])
            for series in self.ask("query_range", query=sped_up(query), **span)["result"]
        ]

    def alerts(self):
        """Those that are pending or firing."""
        return self.ask("alerts")["alerts"]
