import pytest

from voidps import JobFinishedError, NodeRole, Peer
from voidps.node import Phase
from voidps.node.membership import Membership, Participant

FIRST, SECOND = (Peer(f"worker-{rank}", NodeRole.WORKER, rank) for rank in range(2))


def settled(membership):
    while membership.may_advance and membership.phase < Phase.CLOSING:
        membership.advance()
    return membership.phase


def recovered(run_phase):
    membership = Membership(2, 10, supervised=False)
    membership.recover({0: Participant(FIRST), 1: Participant(SECOND)}, {0, 1}, run_phase)
    membership.expect_until(60)
    return membership


def test_a_job_starts_with_its_last_worker_and_closes_when_none_trains():
    membership = Membership(2, 10, supervised=False)
    membership.admit(Participant(FIRST), 0)
    assert settled(membership) is Phase.WAITING
    membership.admit(Participant(SECOND), 0)
    membership.finished(FIRST, stop=False)
    assert settled(membership) is Phase.TRAINING
    membership.departed(SECOND, 1)
    assert settled(membership) is Phase.CLOSING


def test_a_worker_that_joins_just_in_time_keeps_the_job_open():
    membership = Membership(1, 10, supervised=False)
    membership.admit(Participant(FIRST), 0)
    settled(membership)
    membership.finished(FIRST, stop=False)
    assert membership.may_advance
    membership.admit(Participant(SECOND), 0)
    assert settled(membership) is Phase.TRAINING


def test_a_new_master_waits_less_long_once_one_worker_is_back():
    membership = recovered(Phase.TRAINING)
    membership.admit(Participant(FIRST), 1)
    assert (settled(membership), membership.deadline) == (Phase.GATHERING, 11)
    membership.tick(11)
    assert settled(membership) is Phase.TRAINING


def test_a_run_whose_workers_were_leaving_is_not_trained_further():
    membership = recovered(Phase.ENDED)
    with pytest.raises(JobFinishedError):
        membership.choose_rank(2)
    for worker in (FIRST, SECOND):
        membership.admit(Participant(worker), 0)
    assert settled(membership) is Phase.CLOSING
