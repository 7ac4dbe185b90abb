"""The stand-in gNB of `gnb_model.py` on sockets, and in real time."""

import random
import statistics
import time
from collections import deque

import zmq
from gnb_model import Device, Gnb

from slotwise_runtime.daemon.realtime import ProcessOptions
from slotwise_runtime.daemon.waiting import wait_readable
from slotwise_runtime.transport.router import is_readable

_WORK_SHARE = 0.1
"""The part of a slot between taking an answer and publishing the slot's metrics."""


def run_gnb(metrics: str, weights: str, device_count: int, slots: int, slot_s: float = 1e-3) -> list[bool]:
    """Return for each slot whether it took the answer to the frame before. The devices are saturated."""
    context = zmq.Context()
    frames, answers = context.socket(zmq.PUB), context.socket(zmq.SUB)
    frames.conflate = True
    frames.bind(metrics)
    answers.subscribe(b"")
    answers.connect(weights)
    rng = random.Random(0)
    gnb = _create_saturated_gnb(device_count, rng)
    while not answers.poll(10):
        gnb.run_slot()
        frames.send(gnb.encode_metrics())
    while answers.poll(50):
        answers.recv()

    own: deque[bool] = deque(maxlen=slots)
    start_time = time.perf_counter()
    for number in range(slots + 1):
        # A gNB that is held up does not rush through the slots that it missed.
        start_time = max(start_time, time.perf_counter() - (number + _WORK_SHARE) * slot_s)
        _sleep_until(start_time + number * slot_s)
        if is_readable(answers):
            gnb.answers.append(answers.recv())
        gnb.run_slot()
        own.append(gnb.weights_slot == gnb.slot - 1)
        _sleep_until(start_time + (number + _WORK_SHARE) * slot_s)
        frames.send(gnb.encode_metrics(time.time_ns() // 1000))
        for device in gnb.devices.values():
            device.cqi = min(max(device.cqi + rng.choice((-1, 1)) * (rng.random() < 0.05), 1), 15)
    context.destroy(0)
    return [*own]


def measure_answer_us(metrics: str, weights: str, device_count: int, frames: int) -> float:
    """Return the median time from a frame to its answer, with a pause of a slot between frames."""
    with zmq.Context() as context, context.socket(zmq.PUB) as out, context.socket(zmq.SUB) as answers:
        out.linger = 0
        out.bind(metrics)
        answers.subscribe(b"")
        answers.connect(weights)
        gnb, times = _create_saturated_gnb(device_count, random.Random(0)), []
        while len(times) < frames:
            gnb.run_slot()
            content, start_time = gnb.encode_metrics(), time.perf_counter()
            out.send(content)
            if answers.poll(3):
                answer = answers.recv()
                times.append(time.perf_counter() - start_time)
                # An echo is no answer.
                gnb.answers.extend([answer] if answer != content else [])
            _sleep_until(start_time + 1e-3)
    return 1e6 * statistics.median(times)


def run_echo(metrics: str, weights: str) -> None:
    """A scheduler that does nothing, on the same sockets. It waits as the bridge does."""
    ProcessOptions().apply()
    context = zmq.Context()
    frames, answers = context.socket(zmq.SUB), context.socket(zmq.PUB)
    answers.bind(weights)
    frames.subscribe(b"")
    frames.connect(metrics)
    while True:
        if is_readable(frames):
            answers.send(frames.recv())
        else:
            wait_readable(frames.fileno(), time.perf_counter() + 1.5e-3, spin=True)


def _create_saturated_gnb(device_count: int, rng: random.Random) -> Gnb:
    return Gnb([Device(rng.randint(4, 15)) for _ in range(device_count)])


def _sleep_until(until: float) -> None:
    if (left := until - time.perf_counter()) > 0:
        time.sleep(left)
