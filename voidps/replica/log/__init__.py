"""What every copy agrees on: entries, the ledger and the messages. It may import `model`."""
