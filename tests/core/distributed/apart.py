"""A cluster in this process."""

import pickle

import cloudpickle

from recmill.core.distributed.executor import Executor


class Apart(Executor):
    """Three workers that share no object with the caller, as on a cluster."""

    count = 3

    def __init__(self):
        self.events_sent = []

    def place(self, load, slot=0, keep=False):
        if hasattr(value := load(), "event_count"):
            self.events_sent.append(value.event_count)
        return pickle.loads(cloudpickle.dumps(value))

    def run(self, work, *arguments, slot=0, keep=False):
        work, *arguments = pickle.loads(cloudpickle.dumps((work, *arguments)))
        return work(*arguments)
