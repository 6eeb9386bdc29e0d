"""An environment that ends a run in the ways that real simulators do."""

import ctypes
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


def close_slowly(seconds):
    time.sleep(seconds)
    Path(f"closed-{uuid.uuid4()}").touch()


class Moody(gymnasium.Env):
    """Its mood shows from each copy's `after`-th step. `where` keeps it to a worker, or to one rank."""

    steps = 0
    """Of all copies in this process."""

    def __init__(self, mood="", after=40, where="", length=10, size=2, simulator=False):
        self.mood, self.left, self.length = mood, after, length
        limits = np.random.default_rng(0).uniform(1, 2, size).astype(np.float32)
        self.observation_space, self.action_space = Box(-limits, limits), Discrete(2)
        if where and where != ("worker" if "workers" in sys.argv[0] else f"rank{os.environ.get('RANK')}"):
            self.mood = ""
        self.wants_simulator, self.simulator = simulator, None

    def look(self):
        return self.np_random.random(self.observation_space.shape, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        Moody.steps += 1
        self.time += 1
        self.left -= 1
        if self.left < 0 and self.mood:
            getattr(self, self.mood)()
        return self.look(), 1.0, self.time == self.length, False, {}

    def close(self):
        if self.simulator:
            self.simulator.kill()
            self.simulator.wait()
        if self.left < 0 and self.mood == "stumble":
            sys.exit()
        if self.mood == "linger":
            close_slowly(0.3)

    def has_imported(self, module):
        return module in sys.modules

    def leave(self):
        sys.exit()

    def vanish(self):
        os._exit(0)

    def stumble(self):
        return {}["a missing key"]

    def gorge(self):
        np.ones(1 << 55, np.uint8)

    def mark(self):
        if self.wants_simulator:
            self.simulator = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
        Path(f"stuck-{os.getpid()}").touch()

    def doze(self):
        self.mood = ""
        time.sleep(1)

    def hang(self):
        self.mark()
        time.sleep(600)

    def defy(self):
        self.mark()
        while True:
            with suppress(BaseException):
                time.sleep(600)

    def deadlock(self):
        """In native code, where Python runs no handler."""
        lock = ctypes.create_string_buffer(64)
        ctypes.CDLL(None).pthread_mutex_lock(lock)
        self.mark()
        ctypes.CDLL(None).pthread_mutex_lock(lock)

    def crash(self):
        signal.raise_signal(signal.SIGSEGV)


class Tenant:
    """What a worker serves in its tests. It has three things to close."""

    closing_seconds = 0

    def evaluate(self, code):
        return eval(code)

    def fork_simulator(self, kind):
        """A native fork runs none of Python's hooks, so it keeps every connection open."""
        if pid := ctypes.PyDLL(None).fork() if kind == "native" else os.fork():
            return pid
        if kind == "own session":
            os.setsid()
        ctypes.PyDLL(None).sleep(600)
        return os._exit(0)

    @property
    def closers(self):
        return [lambda: close_slowly(self.closing_seconds)] * 3


class Clumsy(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 0
