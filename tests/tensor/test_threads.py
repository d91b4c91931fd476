"""Threads, fork, Ctrl-C and exit. Each runs in its own interpreter, where a crash or a hang is only a failure."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc, fork and signals")


def test_threads_may_use_close_and_drop_shared_tensors(run_python):
    output = run_python("""
        import collections, gc, random, sys, threading
        import rushlight as rl

        gc.disable()
        sys.setswitchinterval(1e-5)
        SIZE = 160
        weight = rl.ones(SIZE, SIZE, requires_grad=True)
        shared, outcomes = [rl.ones(SIZE, SIZE) for _ in range(4)], collections.deque()
        uses = [
            lambda x: (x @ x)[3, 5] == SIZE,
            lambda x: (x + x.t()).sum() == 2 * SIZE**2,
            lambda x: x[1:].numpy().min() == 1,
            lambda x: rl.autograd.grad((x * weight).sum(), weight)[0].mean() == 1,
            lambda x: x.softmax(1).sum().round() == SIZE,
        ]

        def work(seed):
            rng = random.Random(seed)
            for _ in range(2000):
                place, action = rng.randrange(4), rng.random()
                try:
                    if action < 0.1:
                        shared[place].close()
                    elif action < 0.3:
                        shared[place] = rl.ones(SIZE, SIZE)
                    elif action < 0.35:
                        with rl.scope():
                            shared[place] = rl.ones(SIZE, SIZE)
                    else:
                        outcomes.append("right" if rng.choice(uses)(shared[place]) else "wrong")
                except rl.ClosedTensorError:
                    outcomes.append("closed")
                except BaseException as error:
                    outcomes.append(repr(error))

        threads = [threading.Thread(target=work, args=(seed,)) for seed in range(6)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        del shared, weight
        print(*sorted(set(outcomes)), rl.memory.stats().live_bytes)
    """)
    assert output == "closed right 0\n"


def test_the_number_of_threads_follows_set_num_threads_alone(run_python):
    output = run_python("""
        import os, threading, time
        import rushlight as rl

        def work():
            for _ in range(20):
                (rl.ones(300, 300, requires_grad=True) @ rl.ones(300, 300)).sum().backward()

        def count_after(callers, expected):
            threads = [threading.Thread(target=work) for _ in range(callers)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            for _ in range(1000):  # a thread that has ended leaves /proc a moment later
                if len(os.listdir("/proc/self/task")) == expected:
                    break
                time.sleep(0.01)
            print(len(os.listdir("/proc/self/task")))

        for count in (3, 5, 2, 1):
            rl.set_num_threads(count)
            count_after(1, count)
            count_after(8, count)
    """)
    assert output.split() == ["3", "3", "5", "5", "2", "2", "1", "1"]


BUSY_THREADS = """
        import os, threading, time
        import numpy as np
        import rushlight as rl

        model = rl.nn.Sequential(rl.nn.Linear(256, 256), rl.nn.Dropout(), rl.nn.Tanh())
        model[0].bias.register_hook(lambda grad: grad * 1)

        def train():
            while True:
                model(rl.randn(128, 256) * rl.from_numpy(np.ones(256, np.float32))).sum().backward()

        for _ in range(3):
            threading.Thread(target=train, daemon=True).start()
        time.sleep(0.05)
"""


def test_a_child_forked_amid_work_can_compute(run_python):
    run_python(f"""{BUSY_THREADS}
        import signal
        for _ in range(40):
            child = os.fork()
            if child == 0:
                signal.alarm(60)
                model(rl.randn(128, 256)).sum().backward()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """)


def test_the_interpreter_can_exit_with_work_in_flight(run_python):
    for _ in range(8):
        run_python(BUSY_THREADS)


def test_ctrl_c_stops_a_long_backward_pass(run_python):
    output = run_python("""
        import signal
        import rushlight as rl

        x = y = rl.ones(1000, 1000, requires_grad=True)
        for _ in range(3000):
            y = y.as_strided((1000, 1000), (1, 1000))  # costs nothing now, and a copy in backward
        loss = y.sum()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            loss.backward()
        except KeyboardInterrupt:
            print(x.grad, rl.is_grad_enabled())
        (x * 2).sum().backward()
        print(x.grad.mean().item())
    """)
    assert output == "None True\n2.0\n"
