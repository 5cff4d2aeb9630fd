import pytest

from harness import Contest, Cost, Result, play, python


def test_entrants_take_turns_and_meet_the_fastest_peer():
    order = []

    def entrant(name, seconds, start_up, loss):
        def run():
            order.append(name)
            steady = seconds.pop()
            return Result(Cost(2 * steady, steady), Cost(0, start_up), 10, {"loss": loss})

        return run

    ours = {"ours": entrant("a", [1, 2, 90], 8, 1.0)}
    peers = {"slow": entrant("b", [20] * 3, 0, 1.0), "quick": entrant("c", [6] * 3, 24, 0.9)}
    played = play(Contest("", ours, peers, loss="loss"), 3)
    assert "".join(order) == "abcbcacab"
    assert played["entrants"]["ours"]["steady_seconds"]["cpu"] == {
        "median": 2,
        "least": 1,
        "most": 90,
    }
    ratios = played["ratios"]["ours"]
    assert ratios["steady_cpu"] == {
        "peer": "quick",
        "times_faster": pytest.approx(3),
        "counts": False,
    }
    assert ratios["whole_cpu"] == {"peer": "slow", "times_faster": pytest.approx(2), "counts": True}


def test_a_process_is_timed_on_both_clocks_and_its_failure_is_told():
    cost = python("-c", "import time\nwhile time.process_time() < 0.1: pass\ntime.sleep(0.3)").cost
    assert 0.1 <= cost.cpu < 0.3 < cost.wall
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        python("-c", "1 / 0")
