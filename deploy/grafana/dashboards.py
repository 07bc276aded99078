"""Builds the dashboards with Grafana's SDK: dashboards.py FOLDER."""

import json
import sys
from pathlib import Path
from typing import Union

from grafana_foundation_sdk.builders import common, dashboard, prometheus, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import StackingMode
from grafana_foundation_sdk.models.dashboard import (
    DashboardLinkType,
    DataSourceRef,
    DataTransformerConfig,
    DynamicConfigValue,
    VariableRefresh,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = Union[table.Panel, timeseries.Panel]

SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
HOSTS = 'instance=~"$host"'
NAMED = f'{HOSTS}, pid!="other"'
PROCESS = 'instance="$host", pid="$pid"'
NOT_FILES = 'kind!="file"'
BYTES, BYTES_A_SECOND, SHARE = "bytes", "binBps", "percentunit"


def graph(title: str, unit: str, queries: dict[str, str], note: str = "") -> timeseries.Panel:
    """A graph of queries, each under its legend."""
    panel = timeseries.Panel().title(title).description(note).unit(unit).datasource(SOURCE).min(0)
    for name, (legend, query) in zip("ABCDEF", queries.items()):
        panel.with_target(prometheus.Dataquery().ref_id(name).expr(query).legend_format(legend))
    return panel.legend(common.VizLegendOptions().show_legend(True)).span(12).height(9)


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(StackingMode.NORMAL)).fill_opacity(40)


def ranking(title: str, unit: str, query: str, note: str = "") -> table.Panel:
    """A table of processes, the greatest first. Each name links to that process's dashboard."""
    target = prometheus.Dataquery().ref_id("A").expr(query).instant().format(PromQueryFormat.TABLE)
    url = (
        "/d/memtrace-process?${datasource:queryparam}&${__url_time_range}"
        "&var-host=${__data.fields.instance}&var-pid=${__data.fields.pid}"
    )
    link = DynamicConfigValue("links", [{"title": "Open this process", "url": url}])
    no_time = DataTransformerConfig("organize", options={"excludeByName": {"Time": True}})
    return (
        table.Panel()
        .title(title)
        .description(note)
        .datasource(SOURCE)
        .with_target(target)
        .with_transformation(no_time)
        .override_by_name("Value", [DynamicConfigValue("unit", unit)])
        .override_by_name("comm", [link])
        .sort_by([common.TableSortByFieldState().display_name("Value").desc(True)])
        .span(12)
        .height(9)
    )


def variable(name: str, query: str) -> dashboard.QueryVariable:
    picker = dashboard.QueryVariable(name).datasource(SOURCE).query(query)
    return picker.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)


def board(uid: str, title: str, panels: list[Panel], one_host: bool = False) -> dashboard.Dashboard:
    host = variable("host", "label_values(memtrace_build_info, instance)")
    if not one_host:
        host.multi(True).include_all(True).all_value(".*")
    others = dashboard.DashboardLink("memtrace").type(DashboardLinkType.DASHBOARDS)
    result = (
        dashboard.Dashboard(f"memtrace: {title}")
        .uid(f"memtrace-{uid}")
        .tags(["memtrace"])
        .time("now-6h", "now")
        .refresh("1m")
        .link(others.tags(["memtrace"]).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(host)
    )
    for number, panel in enumerate(panels, start=1):
        result.with_panel(panel.id(number))
    return result


def fleet() -> dashboard.Dashboard:
    def top(series: str, labels: str = "") -> str:
        return f"topk(20, sum by (instance, pid, comm, unit{labels}) ({series}))"

    suspects = f"memtrace_suspect_growth_bytes_per_second{{{NAMED}}}"
    used, limit = (f"memtrace_cgroup_memory_{name}_bytes{{{HOSTS}}}" for name in ("used", "limit"))
    resident = f"memtrace_resident_bytes{{{HOSTS}, {NOT_FILES}}}"
    panels: list[Panel] = [
        ranking(
            "Largest processes",
            BYTES,
            top(f"memtrace_resident_bytes{{{NAMED}, {NOT_FILES}}}"),
            "Anonymous and shared memory in RAM.",
        ),
        ranking(
            "Fastest-growing processes",
            BYTES_A_SECOND,
            top(f"memtrace_resident_growth_bytes_per_second{{{NAMED}}} > 0"),
        ),
        ranking(
            "Leak suspects",
            BYTES_A_SECOND,
            top(suspects, ", site, evidence"),
            "Stacks that grow steadily. Resident evidence names the first toucher, not the owner.",
        ),
        ranking(
            "Latest OOM kills",
            "dateTimeFromNow",
            top(f"1000 * memtrace_oom_kill_timestamp_seconds{{{HOSTS}}}"),
            "Each one's last profile is in the oom folder of its host's state folder.",
        ),
        graph(
            "Resident memory of the largest hosts",
            BYTES,
            {"{{instance}}": f"topk(10, sum by (instance) ({resident}))"},
            "A page that processes share counts once for each.",
        ),
        graph(
            "Cgroups nearest their limit",
            SHARE,
            {"{{instance}} {{cgroup}}": f"topk(10, {used} / {limit})"},
        ),
        graph(
            "OOM kills",
            "short",
            {"kills": f"sum(increase(memtrace_oom_kills_total{{{HOSTS}}}[$__rate_interval]))"},
        ).span(24),
    ]
    return board("fleet", "fleet", panels)


def process() -> dashboard.Dashboard:
    def sites(memory: str) -> dict[str, str]:
        return {"{{site}}": f'memtrace_site_live_bytes{{{PROCESS}, memory="{memory}"}}'}

    allocated = f"rate(memtrace_heap_allocated_bytes_total{{{PROCESS}}}[$__rate_interval])"
    cost = f"rate(memtrace_heap_cost_seconds_total{{{PROCESS}}}[$__rate_interval])"
    totals = {
        "resident": f"sum(memtrace_resident_bytes{{{PROCESS}, {NOT_FILES}}})",
        "heap": f"sum(memtrace_heap_live_bytes{{{PROCESS}}})",
        "files in RAM": f'sum(memtrace_resident_bytes{{{PROCESS}, kind="file"}})',
        "swap": f"sum(memtrace_swap_bytes{{{PROCESS}}})",
    }
    panels: list[Panel] = [
        graph(
            "Resident against heap",
            BYTES,
            totals,
            "The heap counts only blocks allocated since the process got its probes.",
        ).span(24),
        stacked(graph("Heap, by the site that allocated it", BYTES, sites("heap"))),
        stacked(graph("Resident, by the site that first touched it", BYTES, sites("resident"))),
        graph("Allocation rate", BYTES_A_SECOND, {"{{allocator}}": allocated}).span(8),
        graph("Cost of heap probes, of one core", SHARE, {"cost": cost}).span(8),
        graph("Heap level", "none", {"{{level}}": f"memtrace_heap_level{{{PROCESS}}}"}).span(8),
    ]
    running = 'query_result(count by (comm, pid) (memtrace_heap_level{instance="$host"}))'
    pids = variable("pid", running).regex('/(?<text>comm=.*pid="(?<value>[0-9]+)")/')
    result = board("process", "one process", panels, one_host=True).with_variable(pids)
    for memory in ("heap", "resident"):
        url = f"http://${{host:raw}}/report?format=html&memory={memory}&pid=${{pid}}"
        link = dashboard.DashboardLink(f"Flame graph: {memory}").type(DashboardLinkType.LINK)
        result.link(link.url(url).target_blank(True))
    return result


def gpus() -> dashboard.Dashboard:
    def device(figure: str) -> str:
        return f"memtrace_gpu_device_{figure}_bytes{{{HOSTS}}}"

    name = "{{instance}} {{gpu}}"
    by_process = f"topk(20, sum by (instance, pid, comm) (memtrace_gpu_process_bytes{{{NAMED}}}))"
    panels: list[Panel] = [
        graph("Fullest GPUs", SHARE, {name: f"topk(20, {device('used')} / {device('total')})"}),
        graph("Memory in use", BYTES, {name: f"topk(20, {device('used')})"}),
        ranking("Largest processes", BYTES, by_process, "By NVML, so with each CUDA context."),
        graph("Processes over time", BYTES, {"{{comm}} ({{pid}}) on {{instance}}": by_process}),
        graph(
            "Memory that no process explains", BYTES, {name: f"topk(20, {device('unexplained')})"}
        ).span(24),
    ]
    return board("gpus", "GPUs", panels)


def own_cost() -> dashboard.Dashboard:
    def worst(title: str, unit: str, series: str, note: str = "") -> timeseries.Panel:
        return graph(title, unit, {"{{instance}}": f"topk(10, {series})"}, note).span(8)

    def gauge(name: str) -> str:
        return f"memtrace_{name}{{{HOSTS}}}"

    def rate(name: str) -> str:
        return f"rate({gauge(name)}[$__rate_interval])"

    panels: list[Panel] = [
        worst("CPU of the daemon, of one core", SHARE, rate("self_cpu_seconds_total")),
        worst("CPU that probes take, of one core", SHARE, rate("self_probe_cost_seconds_total")),
        graph(
            "Processes by heap level",
            "short",
            {"{{level}}": f"count by (level) ({gauge('heap_level')})"},
            "Only those that have series of their own.",
        ).span(8),
        worst("RAM of the daemon", BYTES, gauge("self_resident_bytes")),
        worst("Kernel maps", BYTES, gauge("self_bpf_map_bytes")),
        worst("State folder", BYTES, gauge("state_bytes")),
        graph(
            "Losses",
            "cps",
            {
                "{{reason}}": f"sum by (reason) ({rate('lost_total')})",
                "failed state writes": f"sum({rate('state_write_failures_total')})",
            },
        ).span(8),
        worst("Age of the snapshot", "s", f"time() - {gauge('snapshot_timestamp_seconds')}"),
        worst("Open files", "short", gauge("self_open_files")),
    ]
    return board("cost", "its own cost and losses", panels)


def main() -> None:
    for builder in (fleet(), process(), gpus(), own_cost()):
        built = builder.build()
        text = json.dumps(built, cls=JSONEncoder, indent=2, sort_keys=True)
        (Path(sys.argv[1]) / f"{built.uid}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
