import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from convsel.plan.plan import Launch, Plan, Program
from convsel.runtime import progress
from convsel.runtime.opencl import builds, programs
from convsel.runtime.opencl.compiler_process import CompilerProcess


@pytest.fixture
def compiled(monkeypatch):
    """The sources that this process compiles."""
    sources, compile_ = [], programs._compile

    def counted(context, device, source):
        sources.append(source)
        return compile_(context, device, source)

    monkeypatch.setattr(programs, "_compile", counted)
    return sources


@pytest.fixture
def plan(tmp_path):
    (path := tmp_path / "one.cl").write_text("kernel void one(global int* to) { *to = N; }")
    defines = ({"N": n, "UNSEEN": time.time_ns()} for n in range(4))
    return Plan((), (), tuple(Launch(Program(str(path), own), "one", {}) for own in defines))


def entries(device, plan):
    sources = (builds.source_of(each.program.path, each.program.defines) for each in plan.run)
    return [programs.CacheEntry(device.opencl, source) for source in sources]


@pytest.mark.opencl
def test_a_child_builds_while_this_process_does(device, plan, monkeypatch, compiled):
    own, build = entries(device, plan), device.program

    def after_the_child(source):
        end = time.monotonic() + 120
        while sum(entry.exists() for entry in own) < 3 and time.monotonic() < end:
            time.sleep(0.05)
        return build(source)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(device, "program", after_the_child)
    builds.build_ahead(device, [plan, plan])
    assert all(entry.exists() for entry in own)
    assert len(compiled) <= 1 or not own[0].is_binary


def test_what_a_child_cannot_build_is_built_here(device, plan, monkeypatch, compiled):
    monkeypatch.setattr(CompilerProcess, "start", CompilerProcess.kill)
    builds.build_ahead(device, [plan])
    assert len(compiled) == 4


@pytest.mark.opencl
def test_a_build_waits_for_whoever_has_claimed_it(device, plan, compiled):
    entry = entries(device, plan)[0]
    with ThreadPoolExecutor(1) as pool, CompilerProcess(device.opencl) as child:
        with entry.claimed():
            program = pool.submit(programs.build, device.queue.context, device.opencl, entry.source)
            child.start()
            entry.write(child.build(entry.source, [], entry.is_binary))
            assert not compiled
        assert program.result().kernel_names == "one"
    assert not (compiled and entry.is_binary)


def test_progress_shows_once_builds_in_a_row_have_taken_two_seconds(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: clock.now, now=0.0)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress, "_wait", progress._Wait())
    terminal = progress.Console(stderr=True, force_terminal=True, force_interactive=True)
    monkeypatch.setattr(progress, "_console", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    shown = []
    for clock.now in (0.0, 0.5, 2.1, 9.0):
        with progress.build_progress(1) as advance:
            time.sleep(0.2)
            advance()
            clock.now += 0.7 * (clock.now > 0)
        shown.append("Building kernels" in capsys.readouterr().err)
    assert shown == [False, False, True, False]
