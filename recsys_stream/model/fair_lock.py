"""Lets readers in between two events, however long the learner's batch is."""

import threading

import numpy as np


class FairLock:
    """`with lock:` holds the model still. It is not reentrant."""

    def __init__(self) -> None:
        self.pause = np.zeros(1, np.uint8)  # the learning kernel returns when it sees this raised
        self._queue, self._inside = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        # Whoever waits holds the queue, so the one who just left cannot slip back in first.
        with self._queue:
            if not self._inside.acquire(blocking=False):
                self.pause[0] = 1
                try:
                    self._inside.acquire()
                finally:
                    self.pause[0] = 0

    def __exit__(self, *_: object) -> None:
        self._inside.release()
