"""Each command on a small and a large input: the whole process, and the Python call alone.

Usage: timings.py PHOTO PAINTING
"""

import json
import os
import subprocess
import sys
import tempfile
import time

# A command's words, and the same job as a call on the loaded network `net`.
JOBS = {
    "filter --layer conv3 --units 0": "visualize(net, 'conv3', 0)",
    "filter --layer conv3": "visualize(net, 'conv3')",
    "filter --layer conv3 --units all": "visualize(net, 'conv3', 'all')",
    "filter --layer conv3 --units 0 --size 1024": "visualize(net, 'conv3', 0, size=1024)",
    "neuron --layer fc1 --units 0-3": "visualize(net, 'fc1', '0-3', kind='neuron')",
    "class goldfish --model resnet50": "visualize(net, classes='goldfish')",
    "dream PHOTO --size 256": "dream(PHOTO, net, size=256)",
    "dream PHOTO": "dream(PHOTO, net)",
    "dream PHOTO --size 2048": "dream(PHOTO, net, size=2048)",
    "style PHOTO PAINTING --size 256": "stylize(PHOTO, PAINTING, net, size=256)",
    "style PHOTO PAINTING": "stylize(PHOTO, PAINTING, net)",
    "style PHOTO PAINTING --size 1024": "stylize(PHOTO, PAINTING, net, size=1024)",
}
TIMED_CALL = """
import json, sys, time
from cnnviz import dream, load, stylize, visualize
globals().update(json.loads(sys.argv[1]))
net = load(MODEL)
start = time.perf_counter()
eval(CALL)
print(time.perf_counter() - start)
"""


def whole_process(words):
    """Seconds, and peak memory in GB (as Linux counts it)."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "cnnviz_cli", *words], cwd=folder, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, words
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main(photo, painting):
    files = {"PHOTO": os.path.realpath(photo), "PAINTING": os.path.realpath(painting)}
    print("| Command | Process | Python call | Peak memory |\n| --- | --- | --- | --- |")
    print(f"| `--help` | {whole_process(['--help'])[0]:.2f} s | | |")
    for command, call in JOBS.items():
        seconds, memory = whole_process([files.get(word, word) for word in command.split()])
        names = files | {"CALL": call, "MODEL": "resnet50" if "resnet50" in command else "vgg16"}
        alone = subprocess.check_output([sys.executable, "-c", TIMED_CALL, json.dumps(names)])
        print(
            f"| `{command}` | {seconds:.1f} s | {float(alone):.1f} s | {memory:.1f} GB |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
