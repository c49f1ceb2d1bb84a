"""Bugs put in on purpose, to show that the simulation would notice them."""

from dataclasses import replace
from unittest import mock

from voidps.replica.log.copy import Copy
from voidps.replica.master.feeds import Feeds
from voidps.replica.master.sequencer import Sequencer


def no_deduplication():
    return mock.patch.object(Sequencer, "is_repeat", lambda *_: False)


def snapshot_one_entry_off():
    take_snapshot, header = Feeds.take_snapshot, Copy.header

    def earlier_header(copy):
        true = header(copy)
        return replace(true, position=replace(true.position, index=true.position.index - 1))

    def take_mislabelled_snapshot(feeds):
        with mock.patch.object(Copy, "header", earlier_header if len(feeds.log) else header):
            return take_snapshot(feeds)

    return mock.patch.object(Feeds, "take_snapshot", take_mislabelled_snapshot)


def no_term_check():
    def lies_on_log(feeds, position):
        return feeds.log.holds_all_after(position.index)

    return mock.patch.object(Feeds, "lies_on_log", lies_on_log)


BUGS = {bug.__name__: bug for bug in (no_deduplication, snapshot_one_entry_off, no_term_check)}
