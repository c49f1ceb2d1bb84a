import pytest

from tests.launch.test_policy import DONE, FINISHED, KILLED, deeds
from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError
from voidps.launch.endings import JobEnding
from voidps.launch.nodes import MASTER, NodeName, Urgency
from voidps.launch.policy import GiveUpRelay, RestartPolicy, Start, Stop
from voidps.launch.preflight import check_job, check_node
from voidps.launch.relays import first_address, relay_of
from voidps.node import NodeState, Outcome

RELAYS = [NodeName("relay", number) for number in range(2)]
WORKERS = [NodeName("worker", rank) for rank in range(3)]


def starting():
    policy = RestartPolicy(VoidConfiguration(workers=3, relays=2, max_restarts=1, script="a.py"))
    policy.begin()
    assert policy.master_listening(0) == [Start(relay) for relay in RELAYS]
    assert policy.relay_listening(RELAYS[1]) == [Start(WORKERS[2])]
    return policy


def running():
    policy = starting()
    assert policy.relay_listening(RELAYS[0]) == [Start(WORKERS[0]), Start(WORKERS[1])]
    return policy


def test_a_dead_relay_is_restarted_so_often_and_fails_nothing():
    policy = running()
    assert policy.exited(RELAYS[0], KILLED, 0) == []
    assert deeds(policy.relays_seen({}, 0)) == [Start(RELAYS[0])]
    assert policy.relay_listening(RELAYS[0]) == []
    policy.exited(RELAYS[0], KILLED, 0)
    assert deeds(policy.relays_seen({}, 0)) == [GiveUpRelay(0)]

    policy.exited(MASTER, FINISHED, 0)
    assert policy.deadline_passed() == []
    stops = [policy.exited(worker, DONE, 0) for worker in WORKERS]
    assert stops == [[], [], [Stop(RELAYS[1], Urgency.INSIST)]]
    policy.exited(RELAYS[1], KILLED, 0)
    assert policy.ending == JobEnding(Outcome.FINISHED)


def test_workers_start_without_a_relay_that_never_listens():
    policy = starting()
    for _ in range(2):
        policy.exited(RELAYS[0], KILLED, 0)
        actions = policy.relays_seen({}, 0)
    assert deeds(actions) == [GiveUpRelay(0), Start(WORKERS[0]), Start(WORKERS[1])]


def test_a_frozen_relay_is_killed():
    policy = running()
    policy.relays_seen({0: NodeState.SERVING, 1: NodeState.SERVING, 7: NodeState.SERVING}, 0)
    later = {0: NodeState.GONE, 1: NodeState.SERVING, 7: NodeState.GONE}
    assert deeds(policy.relays_seen(later, 61)) == [Stop(RELAYS[0], Urgency.KILL)]


def test_an_interrupt_starts_no_more_workers_and_leaves_the_relays_to_the_last():
    policy = starting()
    policy.workers_seen({2: NodeState.TRAINING}, 0)
    policy.relays_seen({1: NodeState.SERVING}, 0)
    assert deeds(policy.interrupt(0)) == [Stop(MASTER, Urgency.ASK), Stop(WORKERS[2], Urgency.ASK)]
    assert policy.relay_listening(RELAYS[0]) == []


def test_workers_are_spread_evenly_and_the_first_relay_has_the_jobs_address():
    config = VoidConfiguration(workers=7, relays=3, relay="[::1]:7071")
    assert [relay_of(rank, config) for rank in range(7)] == [0, 0, 0, 1, 1, 2, 2]
    assert [first_address(number, config) for number in range(2)] == ["[::1]:7071", "[::1]:0"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"relays": 1, "shards": 1}, "relays: a job with shards"),
        ({"relays": 3, "workers": 2}, "relays: 3 relays need .* `workers` is 2"),
        ({"relays": 1, "relay": "0.0.0.0:7071"}, "relay: .* beyond loopback"),
    ],
)
def test_impossible_relays_are_refused_before_anything_starts(settings, cause):
    with pytest.raises(ConfigurationError, match=cause):
        check_job(VoidConfiguration(**settings))


def test_a_relay_by_hand_needs_none_of_the_users_code():
    config = VoidConfiguration(script="missing.py", drivers="missing:Driver")
    check_node(config.replace(relay="127.0.0.1:0"), "relay")
    with pytest.raises(ConfigurationError, match="missing"):
        check_node(config, "worker")
