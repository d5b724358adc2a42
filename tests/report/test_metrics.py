import json
import tracemalloc

import numpy as np
import pytest

from rlref.report import metrics
from rlref.report.metrics import BinnedSeries, read_log


def episode(step, score):
    return {"step": step, "episode/return": score, "episode/length": 5, "episode/env": 0}


@pytest.mark.parametrize("layout", [{}, {"separators": (",", ":")}, {"sort_keys": True}])
def test_any_json_layout_reads_the_same_across_blocks(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(metrics, "BLOCK_BYTES", 200)
    scores = [-1.5, 3, 1e-7, 2.5e20, 0.1 + 0.2] * 20
    lines = [json.dumps(episode(step, score), **layout) for step, score in enumerate(scores)]
    (tmp_path / "log").write_text("\n".join(lines))
    log = read_log(tmp_path / "log")
    assert log.episodes.means().y.tolist() == scores
    assert (log.last_step, log.bad_lines) == (99, 0)


def test_broken_lines_are_counted_and_the_rest_is_kept(tmp_path):
    good = json.dumps(episode(7, 2.0)).encode()
    broken = [b"[1]", b"\xff\x00", b'{"step": -1}', b'{"step": "x"}', b'{"eval/return": 1}']
    broken += [json.dumps(episode(3, float("nan"))).encode(), b'{"step": 4, "eval/return": null}']
    (tmp_path / "log").write_bytes(b"\n".join([good, *broken, good[:25] + good, b"", good[:40]]))
    log = read_log(tmp_path / "log")
    assert (log.bad_lines, len(log.episodes), log.evaluations) == (9, 1, [])


def test_a_resume_replaces_the_evaluations_that_it_repeats(tmp_path):
    rows = [{"step": s, "eval/return": r} for s, r in [(10, 1), (20, 2), (30, 9), (20, 3)]]
    (tmp_path / "log").write_text("\n".join(map(json.dumps, rows)))
    assert read_log(tmp_path / "log").evaluations == [(10, 1, None), (20, 3, None)]


def test_episodes_get_their_time_from_the_timed_rows(make_run):
    log = read_log(make_run("a") / "metrics.jsonl")
    assert log.seconds_at(np.array([40, 250])) == pytest.approx([4, 25])


def test_smoothing_weighs_episodes_equally_after_the_bins_widen():
    series = BinnedSeries()
    series.add(np.array([1, 2, 3]), np.array([1, 2, 3]))
    series.add(np.array([5000, 100_000]), np.array([10, 7]))
    assert series.means().y.tolist() == [2, 10, 7]
    assert series.smoothed(12_000).y.tolist() == [4, 4, 7]


def test_memory_does_not_grow_with_the_log(tmp_path):
    peaks = []
    for count in (10_000, 100_000):
        (tmp_path / "log").write_text((json.dumps(episode(1000, 1.5)) + "\n") * count)
        tracemalloc.start()
        log = read_log(tmp_path / "log")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(log.episodes) == count
    assert peaks[1] < 1.2 * peaks[0]
