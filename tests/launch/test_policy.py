import pytest

from voidps.config import VoidConfiguration
from voidps.launch.endings import Exit, JobEnding
from voidps.launch.nodes import MASTER, NodeName, Urgency
from voidps.launch.policy import RestartPolicy, Say, Start, Stop, TellExit, TellFailure
from voidps.node import NodeState, Outcome, Summary

SHARD, FIRST, SECOND = NodeName("shard", 0), NodeName("worker", 0), NodeName("worker", 1)
KILLED, DONE, FINISHED = Exit(-9), Exit(0), Exit(0, outcome=Outcome.FINISHED)


def deeds(actions):
    return [action for action in actions if not isinstance(action, Say)]


def running(shards=0):
    policy = RestartPolicy(VoidConfiguration(workers=2, shards=shards, max_restarts=1))
    assert policy.begin() == [Start(MASTER)]
    assert policy.master_listening(0) == [Start(SHARD)] * shards + [Start(FIRST), Start(SECOND)]
    return policy


def test_the_job_ends_with_its_last_script_however_long_that_takes():
    policy = running(shards=1)
    assert policy.exited(FIRST, DONE, 0) == [TellExit(0, 0)]
    policy.exited(MASTER, FINISHED, 0)
    assert policy.deadline_passed() == [Stop(SHARD, Urgency.INSIST)]
    policy.exited(SHARD, KILLED, 0)
    assert policy.ending is None
    policy.exited(SECOND, DONE, 0)
    assert policy.ending == JobEnding(Outcome.FINISHED)


def test_a_worker_is_restarted_once_the_master_knows_and_only_so_often():
    policy = running()
    [notice] = policy.exited(FIRST, KILLED, 0)
    assert notice == TellExit(0, -9, restarting=True)
    assert policy.master_heard(notice, job_over=False) == [
        Say("worker 0 died (killed by SIGKILL); restarting it (1 of 1)"),
        Start(FIRST),
    ]
    assert policy.master_heard(notice, job_over=False) == []
    assert deeds(policy.exited(FIRST, KILLED, 0)) == [TellExit(0, -9)]


def test_a_frozen_worker_is_killed_but_not_one_that_is_starting_or_has_left():
    policy = running()
    assert policy.workers_seen({0: NodeState.TRAINING, 1: NodeState.TRAINING}, 0) == []
    assert policy.workers_seen({0: NodeState.LOST, 1: NodeState.LEFT}, 59) == []
    assert deeds(policy.workers_seen({0: NodeState.LOST, 1: NodeState.LOST}, 61)) == [
        Stop(FIRST, Urgency.KILL)
    ]
    policy.master_heard(*policy.exited(FIRST, KILLED, 62), job_over=False)
    assert policy.workers_seen({0: NodeState.LOST, 1: NodeState.LOST}, 1000) == []


def test_when_one_worker_has_failed_a_finished_one_may_still_evaluate():
    policy = running()
    rows = [{"rank": 0, "state": NodeState.FINISHED}, {"rank": 1, "state": NodeState.LOST}]
    summary = Summary(
        outcome=Outcome.FAILED, status={"state": Outcome.FAILED, "master": {}, "workers": rows}
    )
    policy.exited(MASTER, Exit(1, "worker 2 failed", Outcome.FAILED, summary=summary), 0)
    assert policy.deadline_passed() == [Stop(SECOND, Urgency.INSIST)]


def test_a_drivers_own_worker_that_finds_the_job_wrong_makes_it_bad_usage():
    policy = running()
    wrong = Exit(2, "no words", Outcome.FAILED, misconfigured=True)
    assert policy.exited(FIRST, wrong, 0) == [TellFailure("no words")]
    policy.exited(SECOND, wrong, 0)
    policy.exited(MASTER, Exit(1, "no words", Outcome.FAILED), 0)
    assert policy.ending == JobEnding(Outcome.FAILED, "no words", misconfigured=True)


def test_a_misconfigured_worker_is_not_retried():
    assert deeds(running().exited(FIRST, Exit(1, misconfigured=True), 0)) == [TellExit(0, 1)]


@pytest.mark.parametrize("master_answers", [True, False])
def test_a_script_that_fails_after_the_end_fails_the_job_without_a_restart(master_answers):
    policy = running()
    [notice] = policy.exited(FIRST, Exit(1, "OSError: disk"), 0)
    if master_answers:
        assert policy.master_heard(notice, job_over=True) == []
    policy.exited(MASTER, FINISHED, 0)
    policy.exited(SECOND, DONE, 0)
    assert policy.ending == JobEnding(Outcome.FAILED, "worker 0 failed: OSError: disk")


def test_a_restarted_master_resumes_and_hears_everything_again():
    policy = running()
    told = policy.exited(FIRST, DONE, 0) + policy.exited(SECOND, KILLED, 0)
    assert deeds(policy.exited(MASTER, KILLED, 0)) == [Start(MASTER, resume=True)]
    assert policy.master_listening(0) == told


def test_a_master_that_keeps_dying_ends_the_job():
    policy = running()
    policy.exited(MASTER, KILLED, 0)
    assert policy.exited(MASTER, KILLED, 10) == []
    assert policy.deadline > 10
    assert policy.deadline_passed() == [Stop(FIRST, Urgency.INSIST), Stop(SECOND, Urgency.INSIST)]
    policy.exited(FIRST, KILLED, 0)
    policy.exited(SECOND, KILLED, 0)
    assert policy.ending == JobEnding(
        Outcome.FAILED, "master failed after 1 restart: killed by SIGKILL"
    )


def test_with_the_port_in_hand_all_start_at_once_and_an_early_exit_is_not_forgotten():
    policy = RestartPolicy(VoidConfiguration(), holds_port=True)
    assert policy.begin() == [Start(MASTER), Start(FIRST)]
    policy.exited(FIRST, DONE, 0)
    assert policy.master_listening(0) == [TellExit(0, 0)]


def test_a_taken_port_is_bad_usage():
    policy = RestartPolicy(VoidConfiguration())
    policy.begin()
    assert policy.exited(MASTER, Exit(2, "port taken", Outcome.FAILED, misconfigured=True), 0) == []
    assert (policy.ending.exit_code, policy.ending.reason) == (2, "port taken")


def test_a_dead_shard_takes_every_node_back_to_the_checkpoint():
    policy = running(shards=1)
    policy.exited(FIRST, DONE, 0)
    said, *stops = policy.exited(SHARD, KILLED, 0)
    assert "shard 0 died" in said.text
    assert stops == [Stop(MASTER, Urgency.KILL), Stop(SECOND, Urgency.KILL)]
    assert policy.exited(MASTER, KILLED, 0) == []
    assert policy.ending is None
    assert policy.exited(SECOND, KILLED, 0) == [Start(MASTER, resume=True)]
    assert policy.master_listening(0) == [Start(SHARD, resume=True), Start(FIRST), Start(SECOND)]
    reason = "shard 0 failed after 1 restart: killed by SIGKILL"
    assert policy.exited(SHARD, KILLED, 0) == [TellFailure(reason)]


def test_so_does_a_shard_that_only_the_master_has_lost():
    policy = running(shards=1)
    said, *stops = policy.exited(
        MASTER,
        Exit(
            1,
            "it fell silent",
            Outcome.FAILED,
            summary=Summary(outcome=Outcome.FAILED, lost_shard=0),
        ),
        0,
    )
    assert "shard 0 died (it fell silent)" in said.text
    assert stops == [Stop(node, Urgency.KILL) for node in (SHARD, FIRST, SECOND)]


def test_an_interrupt_waits_for_the_checkpoint_and_a_second_does_not():
    policy = running()
    assert deeds(policy.interrupt(0)) == [Stop(MASTER, Urgency.ASK)]
    assert policy.exited(FIRST, Exit(1), 0) == []
    assert policy.interrupt(0) == [Stop(MASTER, Urgency.KILL), Stop(SECOND, Urgency.KILL)]
    assert policy.exited(MASTER, KILLED, 0) == []
    policy.exited(SECOND, KILLED, 0)
    assert policy.ending.exit_code == 130


def test_workers_that_had_joined_get_their_time_to_save_once_the_master_has_stopped():
    policy = running()
    policy.interrupt(0)
    rows = [{"rank": 0, "state": NodeState.TRAINING}]
    status = {"state": Outcome.INTERRUPTED, "master": {}, "workers": rows}
    summary = Summary(outcome=Outcome.INTERRUPTED, status=status)
    policy.exited(MASTER, Exit(130, outcome=Outcome.INTERRUPTED, summary=summary), 5)
    assert policy.deadline_passed() == [Stop(FIRST, Urgency.ASK), Stop(SECOND, Urgency.INSIST)]
    assert policy.deadline == 5 + VoidConfiguration().stop_timeout
    policy.exited(SECOND, KILLED, 6)
    assert policy.deadline_passed() == [Stop(FIRST, Urgency.INSIST)]
    assert policy.deadline is None


def test_scripts_that_train_are_asked_to_stop_with_the_master_and_only_once():
    policy = RestartPolicy(VoidConfiguration(workers=2, script="train.py"), holds_port=True)
    policy.begin()
    policy.workers_seen({1: NodeState.TRAINING}, 0)
    assert deeds(policy.interrupt(0)) == [Stop(MASTER, Urgency.ASK), Stop(SECOND, Urgency.ASK)]
    policy.exited(MASTER, Exit(130, outcome=Outcome.INTERRUPTED), 1)
    assert policy.deadline_passed() == [Stop(FIRST, Urgency.INSIST)]
    assert Stop(SECOND, Urgency.INSIST) in policy.deadline_passed()


def test_an_interrupt_before_the_master_listens_starts_nobody():
    policy = RestartPolicy(VoidConfiguration())
    policy.begin()
    policy.interrupt(0)
    assert policy.master_listening(0) == []


def test_an_interrupted_master_gets_as_long_as_it_waits_for_room():
    policy = running()
    policy.master_lacks_room(0)
    assert policy.deadline is None
    policy.interrupt(0)
    patience = policy.deadline
    policy.master_lacks_room(1000)
    assert policy.deadline == 1000 + patience
