"""What outlasts one check: a conversation's earlier turns, holds and quotas. `settling.py` shows how they meet."""
