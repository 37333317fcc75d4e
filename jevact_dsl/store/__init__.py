"""What outlasts a check: conversations' turns, quota amounts and holds, in SQLite or PostgreSQL."""

from jevact_dsl.errors import StoreError
from jevact_dsl.store.holds import HoldNotPendingError, Status, StoredHold, UnknownHoldError
from jevact_dsl.store.store import Store, Transaction

__all__ = ["HoldNotPendingError", "Status", "Store", "StoreError", "StoredHold", "Transaction", "UnknownHoldError"]
