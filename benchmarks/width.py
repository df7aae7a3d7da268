"""Each job on a tiny, a published and a large model: as a command, and as a warm function."""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import specmodel as sm
from benchmarks.make_workspace import make_workspace
from benchmarks.timing import SPECMODEL_COMMAND, BenchmarkRow, measure_cpu_seconds, run_process


class BenchmarkModel(NamedTuple):
    path: Path  # a native spec with two hypotheses, `none` and `some`
    published: Path
    poi: str
    other: str
    channel: str
    spec: sm.Spec
    likelihood: sm.Likelihood


def create_analysis_job(
    name: str, **options: object
) -> tuple[str, Callable[[BenchmarkModel], object]]:
    flags = "".join(f" --{key} {value}" for key, value in options.items())
    return f"{name} {{path}}{flags}", lambda m: getattr(sm, name)(m.likelihood, **options)


JOBS: list[tuple[str, Callable[[BenchmarkModel], object]]] = [
    ("validate {path}", lambda m: sm.validate(m.path)),
    ("inspect {path}", lambda m: sm.inspect(m.path).tables()),
    ("digest {path}", lambda m: sm.digest(sm.load(m.path))),
    ("diff {path} {published}", lambda m: sm.diff(m.path, m.published)),
    ("convert {path} --to hs3 -o {out}.json", lambda m: sm.convert(m.spec, to="hs3").text),
    ("combine a={path} b={path} -o {out}.json", lambda m: sm.combine({"a": m.spec, "b": m.spec})),
    ("prune {path} --below 0.01 -o {out}.json", lambda m: sm.prune(m.spec, below=0.01)),
    *map(create_analysis_job, ["fit", "scan", "significance", "cls", "limit", "yields"]),
    (
        "contour {path} --poi {poi} --poi {other}",
        lambda m: sm.contour(m.likelihood, poi=[m.poi, m.other]),
    ),
    (
        "gof {path} --fix {poi}=1 --method asymptotic",
        lambda m: sm.gof(m.likelihood, fix={m.poi: 1}, method="asymptotic"),
    ),
    ("select {path} --channel {channel}", lambda m: sm.select(m.likelihood, channel=m.channel)),
    create_analysis_job("impacts"),
    *(create_analysis_job(name, method="toys", toys=200) for name in ("cls", "limit")),
    create_analysis_job("interval", method="profile"),
    create_analysis_job("interval", method="feldman-cousins", toys=200),
    create_analysis_job("test", null="none", alternative="some", toys=200),
    *(create_analysis_job(name, toys=200) for name in ("ensemble", "coverage", "sample")),
    *map(create_analysis_job, ["posterior", "compare"]),
    ("run {path}", lambda m: sm.run(m.likelihood)),
    ("publish {path} -o {out}.json", lambda m: sm.publish(m.spec)),
    ("verify {published}", lambda m: sm.verify(m.published)),
    ("report {path} -o {out}.html", lambda m: sm.report(m.spec)),
]


def run_benchmarks(published_directory: Path) -> Iterator[BenchmarkRow]:
    with tempfile.TemporaryDirectory() as name:
        directory, large_workspace = (
            Path(name),
            make_workspace(channels=20, bins=50, systematics=100, seed=1),
        )
        models = [
            _prepare_model(
                directory / "tiny", Path(__file__).parents[1] / "examples/h4l.json", "b"
            ),
            _prepare_model(
                directory / "real",
                published_directory / "test-signal/compressed_ewk.json",
                "mu_VV_lowmet",
            ),
            _prepare_model(directory / "large", large_workspace, "syst_0"),
        ]
        for command, function in JOBS:
            lines = [command.format(**model._asdict(), out=directory / "out") for model in models]
            command_times = [
                run_process([*SPECMODEL_COMMAND, *line.split()]).seconds for line in lines
            ]
            function_times = [
                measure_cpu_seconds(partial(function, model), warm=seconds < 5, budget=0.3)
                for model, seconds in zip(models, command_times, strict=True)
            ]
            label = command.split()[0] + " by toys" * ("--method" in command)
            for job, (small_time, published_time, large_time) in {
                f"`{label}`": command_times,
                f"`sm.{label}`": function_times,
            }.items():
                note = f"H -> 4l {small_time:.2g} s, 1,000 bins {large_time:.3g} s"
                yield BenchmarkRow(job, "compressed_ewk", published_time, {}, note)
        for model, label in zip(models, ("H -> 4l", "compressed_ewk", "1,000 bins"), strict=True):
            renamed = partial(sm.rename, model.spec, {model.poi: "strength"})
            yield BenchmarkRow("`sm.rename`", label, measure_cpu_seconds(renamed, budget=0.3), {})
        yield BenchmarkRow(
            "`init`",
            "",
            run_process([*SPECMODEL_COMMAND, "init", directory / "new.json"]).seconds,
            {},
        )


def _prepare_model(stem: Path, source: object, other: str) -> BenchmarkModel:
    data = sm.load(source).to_dict()
    [poi], channel = data["poi"], max(data["channels"])
    data["hypotheses"] = {"none": {"fix": {poi: 0}}, "some": {"fix": {poi: 1}}}
    data["analyses"], data["results"] = {name: {"type": name} for name in ("fit", "limit")}, {}
    path, published = stem.with_suffix(".json"), stem.with_suffix(".published.json")
    path.write_text(json.dumps(data))
    sm.publish(spec := sm.load(path), published)
    return BenchmarkModel(path, published, poi, other, channel, spec, sm.compile(spec))
