"""The relays that a launcher starts: where they listen, and which workers are behind each."""

from voidps.config import Address, VoidConfiguration


def check_relays(config: VoidConfiguration) -> None:
    if config.relays and config.shards:
        cause = "a job with shards can have no relays, since its workers dial each shard themselves"
        raise config.error_at("relays", cause=cause)
    if config.relays > config.workers:
        cause = f"{config.relays} relays need at least as many workers, and `workers` is "
        raise config.error_at("relays", cause=f"{cause}{config.workers}")


def relay_of(rank: int, config: VoidConfiguration) -> int | None:
    """Ranks in a row share a relay. No relay has two workers more than another."""
    return rank * config.relays // config.workers if config.relays else None


def first_address(number: int, config: VoidConfiguration) -> str:
    """Relay 0 listens at the job's `relay`, if it has one, and the others on free ports."""
    if config.relay is None:
        return "127.0.0.1:0"
    return config.relay if number == 0 else str(Address(Address.parse(config.relay).host, 0))
