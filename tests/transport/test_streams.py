from hypothesis import given, settings
from hypothesis import strategies as st

from voidps.transport.streams import IncomingStream, OutgoingStream

BUDGET = 1 << 20


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.tuples(st.lists(st.binary(max_size=20), max_size=3), st.integers(1, 120))))
def test_messages_are_the_same_whether_packets_hold_them_whole_or_cut(messages):
    outgoing, cut, whole = (
        OutgoingStream(),
        IncomingStream(BUDGET, True),
        IncomingStream(BUDGET, True),
    )
    for frames, packet_bytes in messages:
        outgoing.add(frames)
        packets = list(iter(lambda size=packet_bytes: outgoing.take(size), b""))
        for packet in packets:
            cut.feed(packet)
        whole.feed(b"".join(packets))
        assert (cut.received, cut.room()) == (whole.received, whole.room())
    for incoming in cut, whole:
        arrived = [[bytes(frame) for frame in incoming.pop()] for _ in range(len(incoming))]
        assert arrived == [frames for frames, _ in messages]
        assert incoming.room() == BUDGET
