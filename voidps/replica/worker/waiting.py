"""Saying what a worker waits for."""

from voidps.config import VoidConfiguration
from voidps.replica.worker.worker import Worker


def awaited_by(worker: Worker, config: VoidConfiguration, *, is_linked: bool) -> str:
    ledger = worker.work.ledger
    if not is_linked:
        return f"the master at {config.master} to come back"
    if not worker.reader.is_in_step or worker.reader.inbox.is_downloading:
        return f"the model from the master at {config.master}"
    if worker.states.is_fetching:
        return "a live worker to end its step and send its optimizer's state"
    if not ledger.is_started:
        return f"{config.workers} workers to join; {len(ledger.live)} have"
    others = [m for m in ledger.training if m.worker != worker.work.worker]
    if not others or not worker.is_delivered:
        return f"the master at {config.master}"
    slowest = sorted(others, key=lambda member: member.clock)[:8]
    return ", ".join(f"worker {member.rank} (at step {member.steps})" for member in slowest)
